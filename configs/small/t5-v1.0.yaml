# A small T5 v1.0, with an ungated ReLU and a tied head.
extends: t5.yaml
model: {version: v1.0, ffn: 512}
