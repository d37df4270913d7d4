# nanoGPT's character-level run for a GPU. It overfits, so its best validation loss comes midway.
#   quaver train configs/shakespeare.yaml --set data.train=tinyshakespeare.txt
extends: shakespeare-cpu.yaml
model: {layers: 6, hidden: 384, heads: 6, dropout: 0.2, attention_dropout: 0.2}
data: {sequence: 256}
train: {steps: 5000, batch: 64}
