# The original T5 base. Its small has 6 layers, hidden 512, 8 heads and ffn 2048; its large 24, 1024, 16 and 4096.
extends: t5-base.yaml
model: {version: v1.0, ffn: 3072, dropout: 0.1, attention_dropout: 0.1}
