# GPT-2's smallest size, for 10B tokens. Each config in this folder needs data, and its model's tokenizer:
#   quaver train configs/full/gpt2-124m.yaml --set 'data.train=web/*.jsonl' --set data.tokenizer=tokenizers/gpt2
model: {family: gpt, layers: 12, hidden: 768, heads: 12, vocab: 50257}
data: {sequence: 1024, validation_fraction: 0.005}
train: {steps: 20_000, batch: 512, eval_every: 500, eval_samples: 2048, checkpoint_every: 1000}
optimizer: {lr: 6.0e-4, warmup: 700}
