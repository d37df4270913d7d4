# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: gpt, layers: 12, hidden: 768, heads: 12, ffn: 3072, vocab: 50257}
data: {sequence: 1024}
train: {batch: 512, micro_batch: 64, head_chunk: 32768}
