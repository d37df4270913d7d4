# The shape of Llama 3 8B, laid out as `quaver plan CONFIG --ranks 8` recommends for one host of H100s.
extends: llama-1b.yaml
model: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, ffn: 14336, tied: false}
data: {sequence: 8192}
train: {batch: 128}
optimizer: {lr: 3.0e-4}
parallel: {zero: 2}
