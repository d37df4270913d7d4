# A small GPT-2 that learns the bytes of Quaver's own manual. Each config in this folder trains in a few
# minutes on two CPU cores.
extends: ../quickstart.yaml
model: {family: gpt, layers: 3, hidden: 128, heads: 4, bias: null}
optimizer: {lr: 3.0e-3, warmup: 100}
