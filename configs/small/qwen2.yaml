# A small Qwen2: a Llama with biases on queries, keys and values.
extends: llama.yaml
model: {family: qwen2, tied: true}
