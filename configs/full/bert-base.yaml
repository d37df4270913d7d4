# BERT base with the uncased vocabulary and no pooler, for 33B tokens. It needs data and a tokenizer:
#   quaver train configs/full/bert-base.yaml --set 'data.train=web/*.jsonl' --set data.tokenizer=tokenizers/bert
model: {family: bert, layers: 12, hidden: 768, heads: 12, vocab: 30522, dropout: 0.1, attention_dropout: 0.1}
data: {sequence: 512, predictions: 80, validation_fraction: 0.005}
train: {steps: 250_000, batch: 256, eval_every: 2500, eval_samples: 4096, checkpoint_every: 5000}
optimizer: {lr: 1.0e-4, min_lr: 0, warmup: 10_000, schedule: linear, betas: [0.9, 0.999], eps: 1.0e-6, weight_decay: 0.01}
