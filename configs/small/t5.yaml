# A small T5 v1.1 that restores hidden spans of bytes.
extends: gpt.yaml
model: {family: t5, version: v1.1, layers: 2}
train: {sample_tokens: 0}
