model: {family: llama, kv_heads: 4, rope_scaling: llama3, rope_factor: 8}
train.sample_prompt: |
  one
  two
