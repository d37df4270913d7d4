# GPT-2 large, for 16B tokens.
extends: gpt2-124m.yaml
model: {layers: 36, hidden: 1280, heads: 20}
train: {steps: 30_000}
optimizer: {lr: 2.5e-4}
