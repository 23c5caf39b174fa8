"""Training methods that combine several kinds of state. `make test-cluster` runs them."""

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


@recipe(slow=True)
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


@recipe(slow=True)
def online_probe_with_an_optimizer_of_its_own():
    class Probe(pl.Callback):
        def on_fit_start(self, trainer, model):
            self.layer = nn.Linear(6, 1).to(model.device)
            self.optimizer = torch.optim.Adam(self.layer.parameters(), 0.1)

        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            loss = (self.layer(model.backbone(batch[0]).detach()) - batch[1]).square().mean()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            model.log("probe/loss", loss)

    return fit(Net(), Probe(), max_epochs=2)


@recipe(slow=True)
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


@recipe(slow=True)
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
            fake = self.pool.swap(torch.randn(4, 4, device=self.device))
            return self.loss(batch) + self(fake).square().mean()

    return fit(Pooling(), max_epochs=2)


@recipe(slow=True)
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


@recipe(slow=True)
def active_learning_rounds():
    model, pool, chosen = Net(), points(32), list(range(8))
    for _ in range(2):
        data = DataLoader(Subset(pool, chosen), 4, shuffle=True), model.val_dataloader()
        fit(model, data=data, max_epochs=1)
        doubt = model(pool.tensors[0]).std(1)
        chosen = sorted({*chosen, *doubt.argsort()[:12].tolist()})[:12]
    return model, chosen


@recipe(slow=True)
def hard_example_mining():
    class Mining(Net):
        def on_train_epoch_end(self):
            loader = self.trainer.train_dataloader
            x, y = (each.to(self.device) for each in loader.dataset.tensors)
            losses = nn.functional.cross_entropy(self(x), y, reduction="none")
            loader.sampler.weights = losses.detach().double().cpu()

        def train_dataloader(self):
            sampler = torch.utils.data.WeightedRandomSampler([1.0] * 16, 16)
            return DataLoader(points(), 4, sampler=sampler)

    return fit(Mining(), **HALVES)


@recipe(slow=True)
def sampler_with_set_epoch_and_the_shortest_of_two_loaders():
    class Shortest(Net):
        def training_step(self, batch, index):
            return sum(map(self.loss, batch))

        def train_dataloader(self):
            first = DataLoader(points(), 4, sampler=DistributedSampler(points(), 1, 0))
            return CombinedLoader([first, DataLoader(points(24, 2), 4, True)], "min_size")

    return fit(Shortest(), **HALVES)


@recipe(slow=True)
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


@recipe(slow=True)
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


@recipe(slow=True)
def fine_tuning_from_a_checkpoint_of_the_scripts_own():
    first = trainer(max_epochs=1)
    first.fit(Net())
    first.save_checkpoint("pretrained.ckpt")
    model, second = Net(), trainer(callbacks.EarlyStopping("train/loss", patience=9))
    second.fit(model, ckpt_path="pretrained.ckpt")
    return model, second.global_step


@recipe(slow=True)
def overfitting_one_batch_until_a_target():
    class Target(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 3

    return fit(Net(), Target(), overfit_batches=2, max_epochs=9)


@recipe(slow=True)
def variational_loss_with_a_warm_up_by_step():
    class Variational(Net):
        def training_step(self, batch, index):
            code = torch.distributions.Normal(self.backbone(batch[0]), 0.1).rsample()
            weight = min(1, self.global_step / 6)
            return nn.functional.cross_entropy(self.head(code), batch[1]) + weight * code.var()

    return fit(Variational(), max_epochs=2, num_sanity_val_steps=0)


@recipe(slow=True)
def statistics_set_at_the_first_batch():
    class Normalising(Net):
        mean = None

        def forward(self, x):
            if self.mean is None:
                self.mean = x.mean(0)
            return super().forward(x - self.mean)

    return fit(Normalising(), max_epochs=2)


@recipe(slow=True)
def clipping_by_a_history_of_norms():
    class Clipping(Net):
        def __init__(self):
            super().__init__()
            self.norms = np.empty(0)

        def configure_gradient_clipping(self, optimizer, *_, **__):
            self.norms = np.append(self.norms, self.head.weight.grad.norm().item())
            self.clip_gradients(optimizer, float(np.median(self.norms)), "norm")

    return fit(Clipping(), max_epochs=2)


@recipe(slow=True)
def task_weights_from_the_last_epochs_metrics():
    class Balancing(Net):
        def on_train_epoch_start(self):
            self.weight = float(self.trainer.callback_metrics.get("val/loss", 1))

        def training_step(self, batch, index):
            return self.loss(batch) + self.weight * self.head.weight.norm()

    return fit(Balancing(), **HALVES)


@recipe(slow=True)
def network_built_in_configure_model():
    class Late(Net):
        def setup(self, stage):
            self.width = 2

        def configure_model(self):
            self.head = nn.Linear(6, self.width)

    return fit(Late(), max_epochs=2, precision="bf16-true")


@recipe(slow=True, cpu_only=True)
def sparse_embeddings_with_two_optimizers():
    class Recommending(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization, self.items = False, nn.Embedding(2, 4, sparse=True)

        def training_step(self, batch, index):
            self.zero_grad()
            self.manual_backward(self.loss([batch[0] + self.items(batch[1]), batch[1]]))
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            sparse = torch.optim.SparseAdam(self.items.parameters(), 0.1)
            return sparse, torch.optim.AdamW(self.head.parameters())

    return fit(Recommending(), max_epochs=2)


@recipe(slow=True)
def masks_that_are_drawn_again_each_epoch():
    class Sparsifying(pl.Callback):
        def on_train_epoch_start(self, trainer, model):
            self.masks = {p: torch.rand_like(p) > 0.3 for p in model.head.parameters()}

        def on_before_optimizer_step(self, trainer, model, optimizer):
            for parameter, mask in self.masks.items():
                parameter.grad *= mask

    return fit(Net(), Sparsifying(), **HALVES)


@recipe(slow=True)
def mean_of_the_best_checkpoints():
    keeper = callbacks.ModelCheckpoint(monitor="val/loss", save_top_k=2, save_weights_only=True)
    fit(Net(), keeper, **HALVES)
    return sum(Net.load_from_checkpoint(path).head.weight for path in keeper.best_k_models) / 2


@recipe(slow=True)
def validation_that_starts_after_a_warm_up():
    def enable(trainer, model):
        trainer.limit_val_batches = 1.0

    late = callbacks.LambdaCallback(on_train_epoch_end=enable)
    return fit(Net(), late, limit_val_batches=0)


@recipe(slow=True)
def two_callbacks_of_one_class():
    class Decay(pl.Callback):
        def __init__(self, name):
            self.name, self.factor = name, 1.0

        def on_train_epoch_end(self, trainer, model):
            self.factor *= 0.5 + len(self.name) / 20
            for parameter in getattr(model, self.name).parameters():
                parameter.data *= self.factor

    return fit(Net(), Decay("head"), Decay("backbone"), max_epochs=2)
