# The shape of Llama 3 70B, laid out as `quaver plan CONFIG --ranks 64` recommends for eight hosts of H100s.
extends: llama3-8b.yaml
model: {layers: 80, hidden: 8192, heads: 64, ffn: 28672}
optimizer: {lr: 1.5e-4}
parallel: {zero: 3, tensor: 2}
# The other 36 layers have room to keep their activations.
train: {micro_batch: 1, recompute: selective, recompute_layers: 44}
