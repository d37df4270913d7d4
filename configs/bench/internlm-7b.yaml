# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: internlm, layers: 32, hidden: 4096, heads: 32, ffn: 11008, vocab: 103168}
data: {sequence: 2048}
# Recomputing 12 of the 32 MLPs makes room for two samples a pass, which is faster than one.
train: {batch: 64, micro_batch: 2, recompute: selective, recompute_layers: 12, head_chunk: 2048}
optimizer: {level: O2}
