# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: gemma3, layers: 26, hidden: 1152, heads: 4, kv_heads: 1, head_dim: 256, ffn: 6912, vocab: 262144, tied: true, window: 512}
data: {sequence: 2048}
train: {batch: 32, micro_batch: 16}
