# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: internlm, layers: 32, hidden: 4096, heads: 32, ffn: 11008, vocab: 103168}
data: {sequence: 2048}
train: {batch: 64, micro_batch: 1}
optimizer: {level: O2}
