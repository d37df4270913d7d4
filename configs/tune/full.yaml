# Tunes every weight of a trained model. Give it model.from and data.train.
data: {validation_fraction: 0.02}
train: {epochs: 3, batch: 32, eval_every: 100, checkpoint_every: 100}
optimizer: {lr: 2.0e-5, min_lr: 0, warmup: 0.03, betas: [0.9, 0.999], weight_decay: 0}
