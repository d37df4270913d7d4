# A small InternLM: a Llama with biases in attention, and no grouped heads.
extends: llama.yaml
model: {family: internlm, kv_heads: null}
