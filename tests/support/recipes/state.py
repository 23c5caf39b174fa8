"""State that lives outside Lightning's checkpoint."""

import itertools
import time
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
import torchmetrics
from omegaconf import OmegaConf
from torch import nn

from support.recipes.base import HALVES, Net, fit, recipe

MIXING = np.random.default_rng(7)
STEPS = 0


@recipe
def best_so_far_in_torchmetrics():
    class Tracking(Net):
        def __init__(self):
            super().__init__()
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=2)
            self.train_loss, self.worst = torchmetrics.MeanMetric(), torchmetrics.MaxMetric()

        def on_train_start(self):
            self.worst.reset()

        def training_step(self, batch, index):
            self.train_loss(loss := self.loss(batch))
            self.log("train/loss", self.train_loss, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            super().validation_step(batch, index)
            self.worst(self.loss(batch))
            self.accuracy(self(batch[0]), batch[1])
            self.log("val/acc", self.accuracy)

        def on_validation_epoch_end(self):
            self.log("val/worst", self.worst.compute())

    return fit(Tracking(), **HALVES)


@recipe
def best_so_far_in_attributes():
    class Tracking(Net):
        def __init__(self):
            super().__init__()
            self.worst, self.outputs, self.history = 0.0, [], defaultdict(list)

        def validation_step(self, batch, index):
            self.outputs.append(self.loss(batch))

        def on_validation_epoch_end(self):
            loss = torch.stack(self.outputs).mean()
            self.outputs.clear()
            self.worst = max(self.worst, loss.item())
            self.history["loss"].append(loss.item())
            self.log_dict({"val/loss": loss, "val/worst": self.worst})

    model, metrics = fit(Tracking())
    return model, metrics, dict(model.history)


@recipe
def queue_in_a_non_persistent_buffer():
    class Contrastive(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("queue", torch.zeros(12, 6), persistent=False)
            self.pointer = 0

        def training_step(self, batch, index):
            features = self.backbone(batch[0])
            loss = self.loss(batch) + (features @ self.queue.clone().T).mean()
            self.queue[self.pointer : self.pointer + 4] = features.detach()
            self.pointer = (self.pointer + 4) % 12
            return loss

    return fit(Contrastive())


@recipe
def replay_buffer():
    class Agent(Net):
        def __init__(self):
            super().__init__()
            self.memory, self.rewards = deque(maxlen=6), np.zeros(6)
            self.random, self.epsilon = np.random.RandomState(1), 1.0

        def training_step(self, batch, index):
            self.memory.append(batch)
            chosen = self.random.randint(len(self.memory))
            self.rewards[chosen] += 1
            self.epsilon *= 0.9
            return self.loss(self.memory[chosen]) * (self.epsilon + self.rewards.std())

    return fit(Agent())


@recipe
def module_level_generator_and_counter():
    class Mixing(Net):
        def training_step(self, batch, index):
            global STEPS
            STEPS += 1
            share = MIXING.beta(1, 1) / STEPS
            return self.loss([torch.lerp(batch[0], batch[0].flip(0), share), batch[1]])

    return fit(Mixing())


@recipe
def annealed_hyperparameter():
    class Annealing(Net):
        def __init__(self, beta=0.1):
            super().__init__()
            self.save_hyperparameters()

        def on_train_epoch_end(self):
            self.hparams.beta *= 2

        def training_step(self, batch, index):
            return self.loss(batch) + self.hparams.beta * self.head.weight.norm()

    return fit(Annealing())


@recipe
def anchored_to_the_starting_weights():
    class Anchored(Net):
        def on_train_start(self):
            self.anchor = [p.detach().clone() for p in self.parameters()]
            self.began, self.notes = time.time(), Path("notes.txt").open("a")  # noqa: SIM115

        def training_step(self, batch, index):
            print(time.time() - self.began, file=self.notes)
            pairs = zip(self.parameters(), self.anchor, strict=True)
            return self.loss(batch) + sum((p - start).square().sum() for p, start in pairs)

    return fit(Anchored())


@recipe
def best_weights_kept_in_memory():
    class Keeper(pl.Callback):
        best = 0

        def on_validation_end(self, trainer, model):
            if not trainer.sanity_checking and trainer.callback_metrics["val/loss"] > self.best:
                self.best = trainer.callback_metrics["val/loss"]
                self.weights = deepcopy(model.state_dict())

        def on_train_end(self, trainer, model):
            model.load_state_dict(self.weights)

    return fit(Net(), Keeper())


@recipe(starts_again="added, removed or reshaped")
def growing_network():
    class Growing(Net):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.backbone.append(nn.Linear(6, 6))
                self.optimizers().add_param_group({"params": self.backbone[-1].parameters()})

    return fit(Growing())


@recipe
def lazy_layer():
    model = Net()
    model.head = nn.LazyLinear(2)
    return fit(model)


@recipe
def checkpoint_without_the_backbone():
    class Slim(Net):
        def __init__(self):
            super().__init__()
            self.strict_loading = False
            self.backbone.requires_grad_(False)  # its running statistics still move

        def on_save_checkpoint(self, checkpoint):
            weights = checkpoint["state_dict"].items()
            checkpoint["state_dict"] = {k: v for k, v in weights if k.startswith("head")}

    return fit(Slim())


@recipe(starts_again="hooks on the model")
def gradient_hook_added_late():
    class Damped(Net):
        def on_train_epoch_end(self):
            if self.current_epoch == 0:
                self.head.weight.register_hook(torch.sign)

    return fit(Damped(), max_epochs=2)


@recipe(slow=True)
def hidden_state_carried_between_batches():
    class Recurrent(Net):
        def __init__(self):
            super().__init__()
            self.cell, self.hidden = nn.LSTMCell(4, 4), None

        def training_step(self, batch, index):
            hidden = self.cell(batch[0], self.hidden)
            self.hidden = tuple(part.detach() for part in hidden)
            return self.loss([hidden[0], batch[1]])

    return fit(Recurrent(), **HALVES)


@recipe(slow=True)
def metric_collection_with_shared_state():
    class Collecting(Net):
        def __init__(self):
            super().__init__()
            kinds = torchmetrics.Precision, torchmetrics.Recall, torchmetrics.AUROC
            self.scores = torchmetrics.MetricCollection([kind("binary") for kind in kinds])

        def training_step(self, batch, index):
            self.scores.update(self(batch[0]).softmax(1)[:, 1].detach(), batch[1])
            return self.loss(batch)

        def on_train_epoch_end(self):
            self.log_dict(self.scores.compute())
            self.scores.reset()

    return fit(Collecting(), **HALVES)


@recipe
def teacher_copied_each_epoch():
    class Distilling(Net):
        def __init__(self):
            super().__init__()
            self.teachers = []  # a list, to keep them out of the checkpoint

        def on_train_epoch_end(self):
            self.teachers.append(deepcopy(self.backbone).eval().requires_grad_(False))

        def training_step(self, batch, index):
            gaps = [(t(batch[0]) - self.backbone(batch[0])).square().mean() for t in self.teachers]
            return self.loss(batch) + sum(gaps)

    return fit(Distilling())


@recipe
def loss_and_activation_swapped_late():
    class Swapping(Net):
        def __init__(self):
            super().__init__()
            self.shape = lambda loss: loss

        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.backbone[2] = nn.ReLU()
                self.shape = lambda loss: loss**2 + self.head.bias.sum()

        def training_step(self, batch, index):
            return self.shape(self.loss(batch))

    return fit(Swapping())


@recipe(slow=True)
def spectral_norm_and_tied_weights():
    model = Net()
    model.backbone.extend([nn.Linear(6, 6), nn.Linear(6, 6)])
    model.backbone[5].weight = model.backbone[4].weight
    nn.utils.spectral_norm(model.head)
    nn.utils.parametrizations.weight_norm(model.backbone[0])
    return fit(model)


@recipe
def config_and_dataclass_changed_by_the_run():
    @dataclass(slots=True)
    class Schedule:
        weight: float = 1.0

    class Configured(Net):
        def __init__(self):
            super().__init__()
            self.cfg, self.schedule = OmegaConf.create({"loss": {"scale": 1.0}}), Schedule()

        def on_train_epoch_end(self):
            self.cfg.loss.scale += 1
            self.schedule.weight /= 3

        def training_step(self, batch, index):
            return (
                self.loss(batch) * self.cfg.loss.scale + self.schedule.weight * self(batch[0]).var()
            )

    return fit(Configured())


@recipe
def activations_caught_by_a_forward_hook():
    class Watching(pl.Callback):
        def on_train_start(self, trainer, model):
            self.seen = []
            self.handle = model.head.register_forward_hook(lambda *a: self.seen.append(a[2].sum()))

        def on_train_epoch_end(self, trainer, model):
            model.log("activation", torch.stack(self.seen).mean())

        def on_train_end(self, trainer, model):
            self.handle.remove()

    return fit(Net(), Watching())


@recipe
def table_of_sample_weights():
    class Weighing(Net):
        def __init__(self):
            super().__init__()
            self.table = pd.DataFrame({"weight": [1.0] * 4})

        def training_step(self, batch, index):
            loss = self.loss(batch) * self.table.weight[index]
            self.table.loc[index, "weight"] = loss.item() + 0.5
            return loss

    return fit(Weighing())


@recipe(starts_again="model.steps")
def step_counter_from_itertools():
    class Counting(Net):
        def __init__(self):
            super().__init__()
            self.steps = itertools.count(1)

        def training_step(self, batch, index):
            return self.loss(batch) + self.head.weight.norm() / next(self.steps)

    return fit(Counting())
