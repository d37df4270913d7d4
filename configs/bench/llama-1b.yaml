# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: llama, layers: 16, hidden: 2048, heads: 32, kv_heads: 8, ffn: 8192, vocab: 128256, tied: true, rope_theta: 500000}
data: {sequence: 2048}
train: {batch: 64, micro_batch: 16}
