# A small Qwen3: a Llama with a norm on each head of its queries and keys.
extends: llama.yaml
model: {family: qwen3, tied: true}
