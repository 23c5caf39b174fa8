_target_: torch.optim.Adam
_partial_: true
lr: 1e-2
betas: [0.9, 0.99]
