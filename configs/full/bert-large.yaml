# BERT large.
extends: bert-base.yaml
model: {layers: 24, hidden: 1024, heads: 16}
