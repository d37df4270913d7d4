# The fastest way to a loss that we have measured, for a model that exports as a stock Qwen3.
# docs/pre-training.md says what each part gives. Extend it with a shape, a length and your data.
model:
  family: qwen3
  head_dim: 128
  rope_theta: 1000000
  # The export folds the embeddings' factor into the weights.
  tied: true
  scale_embeddings: true
  embedding_std: 0.01
optimizer: {kind: muon, matrix_lr: 0.02, embedding_lr: 0.004, momentum: 0.9, warmup: 0, weight_decay: 0, clip: 0}
