run: {dir: ../runs/a, seed: 0x10, device: cpu}
model:
  family: t5
  version: v1.0
  hidden: &width 96
  ffn: *width
  heads: 3
  bias: yes
  freeze: ["a*", 'b']
data:
  train:
    - a.txt
  weights: 1e-1
  sequence: 1_024
train: {<<: {steps: 3e3}, micro_batch: auto, sample_prompt: "\u00e9\n"}
optimizer: {betas: [.9, 0.99], schedule: wsd}
fp8: {recipe: blockwise, override_linear_precision: [0, off, true]}
