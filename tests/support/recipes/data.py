"""Loaders, samplers and streams."""

import itertools
import random

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, WeightedRandomSampler

from support.recipes.base import HALVES, Net, fit, points, recipe

BY_STEPS = {"max_epochs": -1, "check_val_every_n_epoch": None}


def fit_on(loader, model=None, **options):
    model = model or Net()
    return fit(model, data=(loader, model.val_dataloader()), **options)


class Noisy(Dataset):
    """Augments from every global generator, and from one of its own."""

    def __init__(self):
        self.points, self.generator = points(), np.random.default_rng(3)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        x, y = self.points[index]
        shift = random.random() + np.random.rand() + self.generator.random()
        return x + 0.1 * torch.randn(4) + 0.1 * shift, y


@recipe
def shuffled_with_validation_in_mid_epoch():
    return fit(Net(), **HALVES)


@recipe
def loader_with_its_own_generator():
    generator = torch.Generator().manual_seed(5)
    return fit_on(DataLoader(points(), 4, shuffle=True, generator=generator), **HALVES)


@recipe
def augmentation():
    return fit_on(DataLoader(Noisy(), 4, shuffle=True), **HALVES)


@recipe(slow=True)
def augmentation_in_a_worker():
    return fit_on(DataLoader(Noisy(), 4, shuffle=True, num_workers=1), **HALVES)


@recipe(draws_differ=True)
def augmentation_in_a_persistent_worker():
    loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=1, persistent_workers=True)
    return fit_on(loader, max_epochs=2)


@recipe(slow=True)
def weighted_sampler():
    sampler = WeightedRandomSampler(torch.arange(1.0, 17), 16)
    return fit_on(DataLoader(points(), 4, sampler=sampler), val_check_interval=3)


@recipe
def batch_sampler_that_counts_its_epochs():
    class Buckets:
        def __init__(self):
            self.epoch, self.order = 0, list(range(16))

        def __len__(self):
            return 4

        def __iter__(self):
            self.epoch += 1
            random.Random(self.epoch).shuffle(self.order)
            return iter([self.order[i : i + 4] for i in range(0, 16, 4)])

    return fit_on(DataLoader(points(), batch_sampler=Buckets()), **HALVES)


@recipe
def two_training_loaders_of_unequal_length():
    class Paired(Net):
        def training_step(self, batch, index):
            return self.loss(batch["long"]) + self.loss(batch["short"])

        def train_dataloader(self):
            long, short = points(24), points(8, seed=2)
            return {k: DataLoader(v, 4, True) for k, v in {"long": long, "short": short}.items()}

    return fit(Paired(), **HALVES)


@recipe
def two_validation_loaders():
    class Twice(Net):
        def validation_step(self, batch, index, dataloader_idx):
            self.log("each", self.loss(batch))

        def on_validation_epoch_end(self):
            self.log("val/loss", self.head.weight.norm())

        def val_dataloader(self):
            return [DataLoader(points(8, seed), 4, shuffle=True) for seed in (1, 2)]

    return fit(Twice())


@recipe
def endless_stream():
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                x = torch.randn(4)
                yield x, int(x[0] > 0)

    return fit_on(DataLoader(Endless(), 4), max_steps=10, val_check_interval=3, **BY_STEPS)


class Buffered(IterableDataset):
    """Shuffles through a buffer, by a function that draws an index."""

    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        buffer = list(points(8, seed=4))
        for item in points(20):
            buffer.append(item)
            yield buffer.pop(self.draw(len(buffer)))


@recipe
def stream_with_a_shuffle_buffer():
    return fit_on(DataLoader(Buffered(random.randrange), 4), max_epochs=2, val_check_interval=2)


@recipe(draws_differ=True)
def stream_that_shares_its_generator_with_dropout():
    stream = Buffered(lambda size: int(torch.randint(size, ())))
    return fit_on(DataLoader(stream, 4), max_epochs=1, val_check_interval=3)


@recipe
def loader_with_state_dict():
    class Cursor:
        def __init__(self):
            self.position, self.points = 0, points()

        def __len__(self):
            return 4

        def __iter__(self):
            self.position %= 16
            while self.position < 16:
                self.position += 4
                yield self.points[self.position - 4 : self.position]

        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = state["position"]

    return fit_on(Cursor(), **HALVES)


@recipe
def validation_by_steps_across_epochs():
    return fit(Net(), max_steps=11, val_check_interval=3, **BY_STEPS)


@recipe
def curriculum_that_reloads():
    class Growing(pl.LightningDataModule):
        def __init__(self):
            super().__init__()
            self.size, self.points = 8, points(32)

        def train_dataloader(self):
            return DataLoader(Subset(self.points, range(self.size)), 4, shuffle=True)

        def val_dataloader(self):
            return DataLoader(points(8, seed=1), 8)

    class Teacher(pl.Callback):
        def on_train_epoch_end(self, trainer, model):
            trainer.datamodule.size += 8

    options = {"reload_dataloaders_every_n_epochs": 1, **HALVES}
    return fit(Net(), Teacher(), data=[Growing()], **options)


@recipe
def pseudo_labels_written_into_the_data():
    class Labelling(Net):
        def on_train_epoch_end(self):
            x, y = self.trainer.train_dataloader.dataset.tensors
            y[self.current_epoch :: 3] = (
                self(x.to(self.device))[self.current_epoch :: 3].argmax(1).cpu()
            )

    return fit(Labelling())


@recipe
def random_split_in_setup():
    class Split(pl.LightningDataModule):
        def setup(self, stage):
            self.train, self.val = torch.utils.data.random_split(points(24), [16, 8])

        def train_dataloader(self):
            return DataLoader(self.train, 4, shuffle=True)

        def val_dataloader(self):
            return DataLoader(self.val, 8)

    return fit(Net(), data=[Split()], check_val_every_n_epoch=2, max_epochs=5)


@recipe(starts_again="model.unlabelled")
def second_loader_drawn_by_hand():
    class SemiSupervised(Net):
        def on_train_start(self):
            self.unlabelled = (b for _ in itertools.count() for b in DataLoader(points(12, 3), 4))

        def training_step(self, batch, index):
            return self.loss(batch) + self(next(self.unlabelled)[0]).var()

    return fit(SemiSupervised(), max_epochs=2)


@recipe(slow=True)
def epochs_cut_short_by_the_model():
    class Impatient(Net):
        def on_train_batch_start(self, batch, index):
            return -1 if index == 3 else None

    return fit(Impatient(), val_check_interval=2)


@recipe(slow=True)
def step_that_takes_the_iterator():
    class Pulling(Net):
        def training_step(self, dataloader_iter):
            return self.loss([part.to(self.device) for part in next(dataloader_iter)[0]])

    return fit(Pulling(), **HALVES)


@recipe(slow=True)
def limited_batches_of_a_cached_dataset():
    class Cached(Dataset):
        def __init__(self):
            self.cache = {}

        def __len__(self):
            return 24

        def __getitem__(self, index):
            if index not in self.cache:
                self.cache[index] = torch.randn(4), index % 2
            return self.cache[index]

    return fit_on(DataLoader(Cached(), 4, shuffle=True), limit_train_batches=4, **HALVES)


@recipe
def persistent_workers_without_augmentation():
    options = {"batch_size": 4, "num_workers": 1, "persistent_workers": True}
    loaders = DataLoader(points(), shuffle=True, **options), DataLoader(points(4, 1), **options)
    return fit(Net(), data=loaders, **HALVES)
