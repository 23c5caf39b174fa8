_target_: lightning.Trainer
default_root_dir: ${paths.output}
min_epochs: 3
max_epochs: 4
accelerator: cpu
devices: 1
logger: false
