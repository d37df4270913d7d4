# T5 v1.1 large.
extends: t5-base.yaml
model: {layers: 24, hidden: 1024, heads: 16, ffn: 2816}
optimizer: {lr: 3.0e-4}
