# About 1B parameters with GPT-2's tokenizer. Give it data.train and data.tokenizer.
extends: 160m.yaml
model: {layers: 20, hidden: 2048, heads: 16, kv_heads: 8, ffn: 5632}
data: {sequence: 2048}
# The head is a small part of this model's work, and its rate falls with the root of the width.
train: {tokens: 2e10, micro_batch: auto, sampled_vocab: 0}
optimizer: {embedding_lr: 0.0025}
