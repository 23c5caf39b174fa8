"""What the recipes share: a classifier with dropout, on shuffled data."""

from collections.abc import Callable
from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Recipe:
    run: Callable[[], object]  # returns models, tensors and numbers, to be compared
    draws_differ: bool = False  # whether a resume goes on with other random numbers
    starts_again: str = ""  # a part of the reason, if its last checkpoint cannot be resumed
    slow: bool = False  # left to `make test-long`
    cpu_only: bool = False  # it needs more of a GPU than the played one has


RECIPES: dict[str, Recipe] = {}


def recipe(run=None, **traits):
    if run is None:
        return lambda run: recipe(run, **traits)
    RECIPES[run.__name__] = Recipe(run, **traits)
    return run


def points(count=16, seed=0):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, (x[:, 0] + x[:, 1] > 0).long())


class Net(pl.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.lr = lr
        self.backbone = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout())
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.backbone(x))

    def loss(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("train/loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val/loss", self.loss(batch))

    def test_step(self, batch, index):
        self.log("test/loss", self.loss(batch))

    def predict_step(self, batch, index):
        return self(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self):
        return DataLoader(points(), batch_size=4, shuffle=True)

    def val_dataloader(self):
        return DataLoader(points(8, seed=1), batch_size=8)

    test_dataloader = predict_dataloader = val_dataloader


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 3, "accelerator": "cpu", **quiet, **options}
    return pl.Trainer(callbacks=list(callbacks), **options)


def fit(model, *callbacks, data=(), **options):
    fitter = trainer(*callbacks, **options)
    fitter.fit(model, *data)
    return model, dict(fitter.callback_metrics)


HALVES = {"max_epochs": 2, "val_check_interval": 0.5}
