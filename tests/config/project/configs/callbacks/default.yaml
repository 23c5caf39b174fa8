checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${paths.output}/checkpoints
  monitor: val/score
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/score
