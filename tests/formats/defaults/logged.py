"""A W&B script, whose best value and last one name different winners."""

import wandb
from plain import hold

wandb.init()
for step, loss in enumerate([[4, 3, 2], [3, 1, 5]][wandb.config.x], 1):
    hold((wandb.config.x, step) == (1, 3))
    wandb.log({"loss": loss})
