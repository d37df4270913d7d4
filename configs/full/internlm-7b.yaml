# The shape of InternLM 7B. Level O2 narrows the optimizer's state, so that it fits on one H100.
extends: llama-1b.yaml
model:
  family: internlm
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 32
  ffn: 11008
  vocab: 103168
  tied: false
  norm_eps: 1.0e-6
  rope_theta: 10_000
optimizer: {lr: 3.0e-4, level: O2}
