# A benchmark: its shapes and tokens a step are fixed. Run it with `quaver bench`.
model: {family: internlm, layers: 32, hidden: 4096, heads: 32, ffn: 11008, vocab: 103168}
data: {sequence: 2048}
# O3 makes room for two samples a pass. A weight gradient then sums only 4096 terms, as few as the other GEMMs.
train: {batch: 64, micro_batch: 2}
optimizer: {level: O3}
fp8: {fast_accumulation: [true, true, true], stored_transposes: 14}
