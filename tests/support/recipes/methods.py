"""Training methods that combine several kinds of state."""

import random
from copy import deepcopy
from enum import Enum

import numpy as np
import pytorch_lightning as pl
import torch
import torchmetrics
from pytorch_lightning import callbacks
from pytorch_lightning.utilities import CombinedLoader
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, Subset

from support.recipes.base import HALVES, Net, fit, points, recipe, trainer


@recipe
def target_network_with_a_momentum_schedule():
    class Bootstrapping(Net):
        def __init__(self):
            super().__init__()
            self.target = deepcopy(self.backbone).requires_grad_(False)

        def training_step(self, batch, index):
            return self.loss(batch) + (self.backbone(batch[0]) - self.target(batch[0])).var()

    class Momentum(pl.Callback):
        rate = 0.5

        def on_train_batch_end(self, trainer, model, *_):
            for slow, fast in zip(
                model.target.parameters(), model.backbone.parameters(), strict=True
            ):
                slow.data = torch.lerp(slow.data, fast.data, self.rate)
            self.rate *= 0.8

    return fit(Bootstrapping(), Momentum(), max_epochs=2)


@recipe
def online_probe_with_an_optimizer_of_its_own():
    class Probe(pl.Callback):
        def on_fit_start(self, trainer, model):
            self.layer = nn.Linear(6, 1)
            self.optimizer = torch.optim.Adam(self.layer.parameters(), 0.1)

        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            loss = (self.layer(model.backbone(batch[0]).detach()) - batch[1]).square().mean()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            model.log("probe/loss", loss)

    return fit(Net(), Probe(), max_epochs=2)


@recipe
def second_optimizer_made_in_the_constructor():
    class Centres(Net):
        def __init__(self):
            super().__init__()
            self.centres = [torch.zeros(2, 6, requires_grad=True)]
            self.mover = torch.optim.Adam(self.centres, 0.1)

        def training_step(self, batch, index):
            return self.loss(batch) + (self.backbone(batch[0]) - self.centres[0][batch[1]]).norm()

        def on_train_batch_end(self, *arguments):
            super().on_train_batch_end(*arguments)
            self.mover.step()
            self.mover.zero_grad()

    return fit(Centres(), max_epochs=2)


@recipe
def gan_with_a_pool_of_old_fakes():
    class Pool:
        def __init__(self):
            self.images = []

        def swap(self, image):
            self.images.append(image.detach())
            return self.images.pop(random.randrange(3)) if len(self.images) > 3 else image

    class Pooling(Net):
        def __init__(self):
            super().__init__()
            self.pool = Pool()

        def training_step(self, batch, index):
            return self.loss(batch) + self(self.pool.swap(torch.randn(4, 4))).square().mean()

    return fit(Pooling(), max_epochs=2)


@recipe
def phases_named_by_an_enum():
    class Phase(Enum):
        WARM, FULL = 0.1, 1.0

    class Phased(Net):
        phase = Phase.WARM

        def on_train_epoch_end(self):
            self.phase = Phase.FULL

        def training_step(self, batch, index):
            return self.loss(batch) + (self.phase is Phase.FULL) * self.head.weight.norm()

    return fit(Phased(), max_epochs=2)


@recipe
def active_learning_rounds():
    model, pool, chosen = Net(), points(32), list(range(8))
    for _ in range(2):
        data = DataLoader(Subset(pool, chosen), 4, shuffle=True), model.val_dataloader()
        fit(model, data=data, max_epochs=1)
        doubt = model(pool.tensors[0]).std(1)
        chosen = sorted({*chosen, *doubt.argsort()[:12].tolist()})[:12]
    return model, chosen


@recipe
def hard_example_mining():
    class Mining(Net):
        def on_train_epoch_end(self):
            loader = self.trainer.train_dataloader
            x, y = loader.dataset.tensors
            losses = nn.functional.cross_entropy(self(x), y, reduction="none")
            loader.sampler.weights = losses.detach().double()

        def train_dataloader(self):
            sampler = torch.utils.data.WeightedRandomSampler([1.0] * 16, 16)
            return DataLoader(points(), 4, sampler=sampler)

    return fit(Mining(), **HALVES)


@recipe
def sampler_with_set_epoch_and_the_shortest_of_two_loaders():
    class Shortest(Net):
        def training_step(self, batch, index):
            return sum(map(self.loss, batch))

        def train_dataloader(self):
            first = DataLoader(points(), 4, sampler=DistributedSampler(points(), 1, 0))
            return CombinedLoader([first, DataLoader(points(24, 2), 4, True)], "min_size")

    return fit(Shortest(), **HALVES)


@recipe
def collation_that_grows_stronger():
    class Masking:
        def __init__(self):
            self.share, self.random = 0.0, np.random.default_rng(0)

        def __call__(self, items):
            x, y = torch.utils.data.default_collate(items)
            self.share += 0.05
            return x * torch.tensor(self.random.random(x.shape) > self.share), y

    loader = DataLoader(points(), 4, shuffle=True, collate_fn=Masking())
    return fit(Net(), data=(loader, Net().val_dataloader()), **HALVES)


@recipe
def tracker_of_every_epochs_metric():
    class Tracking(Net):
        def __init__(self):
            super().__init__()
            self.tracker = torchmetrics.MetricTracker(torchmetrics.MeanMetric(), maximize=True)

        def on_validation_start(self):
            self.tracker.increment()

        def validation_step(self, batch, index):
            super().validation_step(batch, index)
            self.tracker.update(self.loss(batch))

    model, metrics = fit(Tracking(), max_epochs=2)
    return metrics, model.tracker.compute_all()


@recipe
def fine_tuning_from_a_checkpoint_of_the_scripts_own():
    first = trainer(max_epochs=1)
    first.fit(Net())
    first.save_checkpoint("pretrained.ckpt")
    model, second = Net(), trainer(callbacks.EarlyStopping("train/loss", patience=9))
    second.fit(model, ckpt_path="pretrained.ckpt")
    return model, second.global_step


@recipe
def overfitting_one_batch_until_a_target():
    class Target(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 3

    return fit(Net(), Target(), overfit_batches=2, max_epochs=9)
