# The shape of Qwen2 0.5B, for 10B tokens.
extends: llama-1b.yaml
model:
  family: qwen2
  layers: 24
  hidden: 896
  heads: 14
  kv_heads: 2
  ffn: 4864
  vocab: 151936
  norm_eps: 1.0e-6
  rope_theta: 1_000_000
train: {steps: 20_000}
optimizer: {lr: 6.0e-4, warmup: 1000}
