# @package _global_
# A head on a frozen wav2vec2 encoder. Each clip is encoded once, before the first trial.
task: sweep.experiments.wav2vec.frozen.fit

data:
  manifest: null  # a CSV with path, the target and an optional split; null: the embedded speech
  target: words_per_minute
  kind: regression  # or classification
  val_fraction: 0.2  # with seed, splits a manifest that marks no validation rows
  seed: 0
  batch_size: 32

features:
  cache: null  # null: $SWEEP_CACHE, else sweep/ in the user's cache folder
  device: auto  # where the driver encodes: auto, cpu or cuda:N

model:
  backbone: facebook/wav2vec2-base-960h  # a name on the Hugging Face Hub, or a folder
  encoder_layer: 4
  latent_size: 128
  layers: 1
  dropout: 0.1
  optimizer: {lr: 1e-3, weight_decay: 1e-2}

trainer:
  max_epochs: 18
  logger: false
  num_sanity_val_steps: 0

pruner:
  grace: 2
  factor: 3

sweep:
  metric: val/mse_loss
  direction: min
  trials: 30
  check: sweep.experiments.wav2vec.frozen.check
  prepare: sweep.experiments.wav2vec.frozen.prepare

space:
  model.encoder_layer: range(1, 13)
  model.latent_size: choice(64, 128, 256)
  model.layers: choice(1, 2, 3)
  model.optimizer.lr: tag(log, interval(1e-4, 1e-2))
  model.optimizer.weight_decay: tag(log, interval(1e-4, 1))
