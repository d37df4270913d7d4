# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: gpt, layers: 48, hidden: 1600, heads: 25, ffn: 6400, vocab: 50257}
data: {sequence: 1024}
train: {batch: 128, micro_batch: 16}
