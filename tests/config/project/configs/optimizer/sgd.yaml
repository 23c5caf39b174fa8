_target_: torch.optim.SGD
_partial_: true
lr: 1e-2
momentum: 0.5
