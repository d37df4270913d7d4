# A small GPT that learns the bytes of Quaver's own manual, in FP8. It takes about a minute on two
# CPU cores, and seconds on an H100.
model: {family: gpt, layers: 3, hidden: 96, heads: 3, bias: false}
data:
  train: [../docs/*.md]
  tokenizer: bytes
  sequence: 64
  validation_fraction: 0.05
train:
  steps: 1000
  batch: 16
  eval_every: 200
  checkpoint_every: 200
  sample_prompt: "The "
  sample_tokens: 300
optimizer: {lr: 4.0e-3, warmup: 50}
