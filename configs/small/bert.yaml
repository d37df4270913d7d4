# A small BERT that fills in masked bytes. Short samples help it find a byte's neighbours sooner.
extends: gpt.yaml
model: {family: bert, layers: 2, init_std: 0.05}
data: {sequence: 32}
train: {steps: 2000, batch: 32, sample_tokens: 0}
optimizer: {lr: 2.0e-3, warmup: 200}
