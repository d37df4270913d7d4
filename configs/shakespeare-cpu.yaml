# nanoGPT's small character-level run. Give it the text:
#   quaver train configs/shakespeare-cpu.yaml --set data.train=tinyshakespeare.txt
model: {family: gpt, layers: 4, hidden: 128, heads: 4, bias: false}
data: {tokenizer: bytes, sequence: 64, validation_fraction: 0.1}
train: {steps: 2000, batch: 12, eval_every: 250, checkpoint_every: 1000, sample_tokens: 300}
optimizer: {lr: 1.0e-3, min_lr: 1.0e-4, warmup: 100, schedule: cosine, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1.0}
