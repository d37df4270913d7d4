# T5 v1.1 base, for 34B source tokens. It needs data and a tokenizer:
#   quaver train configs/full/t5-base.yaml --set 'data.train=web/*.jsonl' --set data.tokenizer=tokenizers/t5
model: {family: t5, version: v1.1, layers: 12, hidden: 768, heads: 12, head_dim: 64, ffn: 2048, vocab: 32128}
data: {sequence: 512, target_sequence: 128, validation_fraction: 0.005}
train: {steps: 262_144, batch: 256, eval_every: 2500, eval_samples: 4096, checkpoint_every: 5000}
optimizer: {lr: 6.0e-4, warmup: 5000, weight_decay: 0.01}
