"""A Lightning task, for `python -m sweep`."""

import pytorch_lightning as pl
import torch
from pause import before_step
from torch.utils.data import DataLoader


class Line(pl.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def on_train_epoch_start(self):
        before_step(self.current_epoch + 1)

    def training_step(self, batch, index):
        return ((self.slope - 3) * batch).square().mean()

    def validation_step(self, batch, index):
        self.log("val/loss", self.training_step(batch, index))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def fit(cfg):
    points = DataLoader(torch.arange(1.0, 5.0), batch_size=2)
    pl.Trainer(max_epochs=4, logger=False).fit(Line(cfg.lr), points, points)
