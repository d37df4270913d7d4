# The shape of Llama 3.2 1B, for 26B tokens. It needs data and a tokenizer:
#   quaver train configs/full/llama-1b.yaml --set 'data.train=web/*.jsonl' --set data.tokenizer=tokenizers/llama3
model:
  family: llama
  layers: 16
  hidden: 2048
  heads: 32
  kv_heads: 8
  ffn: 8192
  vocab: 128256
  tied: true
  norm_eps: 1.0e-5
  rope_theta: 500_000
data: {sequence: 2048, validation_fraction: 0.005}
train: {steps: 50_000, batch: 256, eval_every: 500, eval_samples: 1024, checkpoint_every: 1000}
optimizer: {lr: 4.0e-4, warmup: 2000}
