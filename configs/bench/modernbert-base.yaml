# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: modernbert, layers: 22, hidden: 768, heads: 12, ffn: 1152, vocab: 50368, tied: true, window: 65}
data: {sequence: 1024, predictions: 304}
train: {batch: 128, micro_batch: 64}
