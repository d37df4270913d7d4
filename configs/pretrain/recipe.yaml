# The fastest way to a loss that we have measured, for a model that exports as a stock Qwen3.
# docs/pre-training.md says what each part gives. Extend it with a shape, a length and your data.
model:
  family: qwen3
  head_dim: 128
  tied: false
  rope_theta: 10000
  init: fan_in
  embedding_std: 1
  zero_outputs: true
  zero_head: true
optimizer: {kind: muon, warmup: 0, weight_decay: 0, clip: 0}
