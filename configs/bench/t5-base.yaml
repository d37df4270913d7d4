# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: t5, version: v1.1, layers: 12, hidden: 768, heads: 12, ffn: 2048, vocab: 32128}
data: {sequence: 512, target_sequence: 128}
train: {batch: 256, micro_batch: 256}
