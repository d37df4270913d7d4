# GPT-2 medium, for 10B tokens.
extends: gpt2-124m.yaml
model: {layers: 24, hidden: 1024, heads: 16}
optimizer: {lr: 3.0e-4}
