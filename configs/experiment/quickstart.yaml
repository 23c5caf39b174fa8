# @package _global_
task: sweep.experiments.fit.fit  # builds model, data and trainer from this file, and fits
model: {_target_: sweep.experiments.quickstart.Classifier, width: 32, layers: 2, lr: 0.01}
trainer: {max_epochs: 9, logger: false}
sweep:
  metric: val/loss  # a name that the model gives to self.log
  direction: min
  trials: 12
space:
  model.lr: tag(log, interval(1e-4, 1e-1))
  model.width: choice(16, 32, 64, 128)
  model.layers: choice(1, 2, 3)
