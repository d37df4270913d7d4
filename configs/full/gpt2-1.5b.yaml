# GPT-2 XL, for 31B tokens.
extends: gpt2-124m.yaml
model: {layers: 48, hidden: 1600, heads: 25}
train: {steps: 60_000}
optimizer: {lr: 2.0e-4}
