# The race of docs/performance.md: seconds to a validation loss. Give it data.train, data.validation and
# data.tokenizer, which is GPT-2's, and run it with `quaver train`.
extends: ../pretrain/recipe.yaml
model: {layers: 12, hidden: 768, heads: 6, ffn: 2048, vocab: 50257}
data: {sequence: 1024}
train: {tokens: 32e6, batch: 16, sampled_vocab: 12288, eval_every: 100000, checkpoint_every: 0}
