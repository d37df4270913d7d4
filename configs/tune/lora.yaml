# Trains LoRA adapters on every projection of a trained model. Give it model.from and data.train.
extends: full.yaml
lora: {rank: 16, alpha: 32}
optimizer: {lr: 2.0e-4}
