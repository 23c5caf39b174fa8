# @package _global_
# The full-size GPU sweep: encoder and head are trained together.
task: sweep.experiments.wav2vec.finetune.fit
isolation: node
resources: {cpus: 16, gpus: 1}

# A step is this many optimizer updates, then a validation and a checkpoint. The large encoder's
# checkpoint is about 3.8 GB, so keep a step much longer than the time to write that.
updates_per_step: 100
steps: 1000

data:
  manifest: null  # a CSV with path, the target and an optional split; null: the embedded speech
  target: words_per_minute
  kind: regression  # or classification
  val_fraction: 0.2  # with seed, splits a manifest that marks no validation rows
  seed: 0
  batch_size: 8
  max_seconds: 10
  workers: 8

model:
  backbone: facebook/wav2vec2-base
  latent_size: 768
  layers: 1
  dropout: 0.1
  optimizer: {lr: 1e-5, weight_decay: 1e-2}

trainer:
  gradient_clip_val: 1.0
  logger: false

pruner:
  max_steps: ${steps}
  grace: 500
  factor: 2

sweep:
  metric: val/mse_loss
  direction: min
  trials: 40
  concurrency: 2
  find_unused_parameters: true  # LayerDrop skips whole layers
  check: sweep.experiments.wav2vec.finetune.check

space:
  model.backbone: choice(facebook/wav2vec2-base, facebook/wav2vec2-large-lv60)
  model.latent_size: choice(512, 768, 1024)
  model.layers: choice(1, 2, 3)
  model.optimizer.weight_decay: tag(log, interval(1e-2, 1))
  model.optimizer.lr: tag(log, interval(1e-8, 1e-4))
