# About 1B parameters with GPT-2's tokenizer. Give it data.train and data.tokenizer.
extends: 160m.yaml
model: {layers: 18, hidden: 2048, heads: 16, kv_heads: 8, ffn: 5632}
data: {sequence: 2048}
train: {tokens: 2e10}
