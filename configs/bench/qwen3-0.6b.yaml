# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: qwen3, layers: 28, hidden: 1024, heads: 16, kv_heads: 8, head_dim: 128, ffn: 3072, vocab: 151936, tied: true, rope_theta: 1000000}
data: {sequence: 2048}
train: {batch: 32, micro_batch: 16}
