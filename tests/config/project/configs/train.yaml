# @package _global_
defaults:
  - _self_
  - model: small
  - optimizer: adam
  - callbacks: default
  - trainer: default
  - paths: default
  - hydra: default
  - search: null
  - optional local: default

# Two of the project's own keys have the names of sweep's.
task: regression
mode: fast
fit: true
objective: val/score
readme: .project-root
announced: ${oc.env:ANNOUNCED}
class_weights: {0: 1.0, 1: .inf}
