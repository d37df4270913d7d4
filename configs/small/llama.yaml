# A small Llama, with grouped heads.
extends: gpt.yaml
model: {family: llama, kv_heads: 2}
train: {steps: 600}
