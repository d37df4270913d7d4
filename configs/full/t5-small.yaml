# T5 v1.1 small.
extends: t5-base.yaml
model: {layers: 8, hidden: 512, heads: 6, ffn: 1024}
optimizer: {lr: 1.0e-3}
