# @package _global_
# As written for Hydra's Optuna sweeper.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    _target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
    storage: null
    study_name: null
    n_jobs: 1
    direction: minimize
    n_trials: 4
    sampler:
      _target_: optuna.samplers.TPESampler
      seed: 7
      n_startup_trials: 2
    params:
      model.latent: choice(1, 2, 3)
      optimizer: choice(adam, sgd)
