# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: bert, layers: 24, hidden: 1024, heads: 16, ffn: 4096, vocab: 30522}
data: {sequence: 512, predictions: 80}
train: {batch: 256, micro_batch: 128}
