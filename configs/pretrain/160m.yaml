# About 160M parameters with GPT-2's tokenizer. Give it data.train and data.tokenizer.
extends: recipe.yaml
model: {layers: 17, hidden: 768, heads: 6, ffn: 2048}
data: {sequence: 1024, validation_fraction: 0.001}
train: {tokens: 3e9, batch: 256, micro_batch: 32, sampled_vocab: 16384, eval_every: 1000, checkpoint_every: 1000}
# A long run needs decay to keep its weights from growing without end.
optimizer: {weight_decay: 0.01}
