# Every setting, with its default. docs/configuration.md says what each one does.
task: null
mode: single
isolation: gpu
searcher:
  name: auto
pruner:
  name: asha
  grace: 1
  factor: 3
  max_steps: null
resources:
  workers: 1
  cpus: auto
  gpus: auto
  memory: null
  accelerator: null
  labels: {}
cluster:
  address: null
  cpus: auto
  gpus: auto
  wait: 30m
  interface: null
  rendezvous_timeout: 5m
  max_code_size: 100MiB
sweep:
  dir: null
  metric: val/loss
  direction: min
  trials: 20
  concurrency: auto
  seed: 0
  max_time: null
  trial_timeout: null
  stall_timeout: auto
  keep_best: 3
  retries: 3
  max_initial_failures: 3
  retry_failed: false
  warm_start: null
  first_points: []
  find_unused_parameters: auto
  echo: true
  check: null
  prepare: null
tracker:
  name: none
# launch: see launch/default.yaml
