x: 9
task: small_task.fit
mode: single
isolation: gpu
searcher:
  name: grid
pruner:
  name: auto
  grace: 1
  factor: 2
  max_steps: null
  pause: auto
  by: progress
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
  dir: /tmp/research/small
  metric: val/loss
  direction: auto
  trials: 5
  concurrency: 1
  seed: 0
  max_time: null
  trial_timeout: null
  stall_timeout: auto
  keep_best: 3
  retries: 3
  max_initial_failures: 3
  retry_failed: false
  warm_start: null
  first_points:
  - x: 2
  - x: 5
  - x: 9
  - x: 1
  find_unused_parameters: auto
  echo: true
  check: null
  prepare: null
  score: auto
  smooth: auto
  ties: last_reports
  on_nan: stop
  keep_unfinished: 16
  baseline: auto
  command: null
  args: flags
  pattern: null
  constraints: []
  repeats: 1
  repeat_key: null
  seeds: null
  neutral_keys: []
tracker:
  name: none
launch:
  detect: true
  join_timeout: 5m
  meeting_dir: null
  name: sweep
  setup: []
  image: null
  slurm:
    nodes: auto
    time: 4h
    warning: 2m
    max_requeues: 20
    partition: null
    account: null
    options: []
  aws:
    region: us-west-2
    instance_type: auto
    head_type: m5.xlarge
    ami: null
    instance_profile: null
    spot: false
    disk_gb: 200
  kuberay:
    namespace: null
    workdir: null
    volume_claim: null
    service_account: null
    keep_head: 24h
space:
  x: choice(1,2,5,7,9)
