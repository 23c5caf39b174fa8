"""Optimizers, schedulers, precision and weight averaging."""

from copy import deepcopy

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks
from torch import nn
from torch.nn.functional import softplus
from torch.optim import SGD, Adam, lr_scheduler, swa_utils

from support.recipes.base import HALVES, Net, fit, recipe, trainer


@recipe
def backbone_finetuning():
    class HeadFirst(Net):
        def configure_optimizers(self):
            return Adam(self.head.parameters(), self.lr)

    return fit(HeadFirst(), callbacks.BackboneFinetuning(1, train_bn=False))


@recipe
def unfreezing_by_hand():
    class Thawing(Net):
        def configure_optimizers(self):
            return Adam(self.head.parameters(), self.lr)

        def on_train_start(self):
            self.backbone.requires_grad_(False).eval()

        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.backbone.requires_grad_(True).train()
                group = {"params": self.backbone.parameters(), "lr": 0.01}
                self.trainer.optimizers[0].add_param_group(group)

    return fit(Thawing())


@recipe
def freezing_batch_norm_late():
    def freeze(trainer, model):
        if trainer.current_epoch == 0:
            model.backbone[1].eval().requires_grad_(False)
            model.backbone[3].p = 0.1

    return fit(Net(), callbacks.LambdaCallback(on_train_epoch_end=freeze))


class Decaying(Net):
    def configure_optimizers(self):
        optimizer = SGD(self.parameters(), self.lr, momentum=0.9)
        return [optimizer], [lr_scheduler.StepLR(optimizer, 1, 0.7)]


@recipe
def swa_with_batch_norm():
    averaging = callbacks.StochasticWeightAveraging(0.02, swa_epoch_start=2, annealing_epochs=2)
    return fit(Decaying(), averaging)


@recipe(slow=True)
def swa_without_batch_norm():
    model = Decaying()
    model.backbone[1] = nn.Identity()
    return fit(model, callbacks.StochasticWeightAveraging(0.02, 0.5), max_epochs=4)


@recipe
def weight_averaging():
    return fit(Net(), callbacks.WeightAveraging(avg_fn=swa_utils.get_ema_avg_fn(0.7)))


@recipe
def ema_in_a_callback_without_state_dict():
    class Ema(pl.Callback):
        def on_fit_start(self, trainer, model):
            self.shadow = {name: p.data.clone() for name, p in model.named_parameters()}

        def on_train_batch_end(self, trainer, model, *_):
            for name, p in model.named_parameters():
                self.shadow[name].lerp_(p.data, 0.3)

        def swap(self, trainer, model):
            for name, p in model.named_parameters():
                p.data, self.shadow[name] = self.shadow[name], p.data

        on_validation_start = on_validation_end = on_train_end = swap

    return fit(Net(), Ema())


@recipe
def ema_in_a_plain_object():
    class Average:
        def __init__(self, model):
            self.copy, self.updates = deepcopy(model).eval(), 0

        def update(self, model):
            self.updates += 1
            for mine, theirs in zip(self.copy.parameters(), model.parameters(), strict=True):
                mine.data.lerp_(theirs.data, 1 / self.updates)

    class Averaged(Net):
        def __init__(self):
            super().__init__()
            self.ema = Average(self.head)

        def on_fit_start(self):
            self.ema.copy.to(self.device)

        def on_before_zero_grad(self, optimizer):
            self.ema.update(self.head)

        def forward(self, x):
            return (self.head if self.training else self.ema.copy)(self.backbone(x))

    return fit(Averaged())


@recipe
def gan():
    class Gan(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.generator = nn.Linear(2, 4)
            self.fixed_noise = torch.randn(8, 2)

        def training_step(self, batch, index):
            for optimizer, sign in zip(self.optimizers(), (-1, 1), strict=True):
                self.toggle_optimizer(optimizer)
                fake = self.generator(torch.randn(4, 2, device=self.device))
                loss = softplus(sign * (self(fake) - self(batch[0]))).mean()
                optimizer.zero_grad()
                self.manual_backward(loss)
                optimizer.step()
                self.untoggle_optimizer(optimizer)

        def on_train_epoch_end(self):
            self.lr_schedulers().step()

        def validation_step(self, batch, index):
            fake = self.generator(self.fixed_noise.to(self.device))
            self.log("val/loss", (fake - batch[0]).square().mean())

        def configure_optimizers(self):
            forger, judge = Adam(self.generator.parameters()), Adam(self.head.parameters())
            return [forger, judge], [lr_scheduler.ExponentialLR(forger, 0.5)]

    return fit(Gan())


@recipe
def manual_accumulation_across_epochs():
    class Manual(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization, self.seen = False, 0

        def training_step(self, batch, index):
            self.manual_backward(loss := self.loss(batch))
            self.log("val/loss", loss, on_epoch=True)
            self.seen += 1
            if self.seen % 3 == 0:
                self.optimizers().step()
                self.optimizers().zero_grad()

    return fit(Manual(), limit_val_batches=0)


@recipe
def validation_within_an_accumulation():
    return fit(Net(), accumulate_grad_batches=3, gradient_clip_val=0.5, **HALVES)


@recipe(slow=True)
def scheduled_accumulation():
    return fit(Net(), callbacks.GradientAccumulationScheduler({0: 4, 1: 2}), **HALVES)


@recipe
def plateau_on_the_training_loss():
    class Plateau(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.3)
            return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "train/loss"}

    return fit(Plateau(), val_check_interval=3)


@recipe
def one_cycle_from_estimated_steps():
    class Cycling(Net):
        def configure_optimizers(self):
            optimizer, steps = SGD(self.parameters(), 0.1), self.trainer.estimated_stepping_batches
            cycle = lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=steps)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]

    return fit(Cycling(), **HALVES)


@recipe
def warm_up_by_a_scheduler_that_lightning_does_not_know():
    class Warming(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            self.warm_up = lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 12)
            return optimizer

        def optimizer_step(self, *args, **kwargs):
            super().optimizer_step(*args, **kwargs)
            self.warm_up.step()

    return fit(Warming())


@recipe(starts_again="replaced its optimizers")
def switching_the_optimizer():
    def switch(trainer, model):
        if trainer.current_epoch == 1:
            trainer.optimizers = [SGD(model.parameters(), 0.1, momentum=0.9)]

    return fit(Net(), callbacks.LambdaCallback(on_train_epoch_start=switch))


@recipe
def early_stopping_held_back_by_min_epochs():
    stopper = callbacks.EarlyStopping("val/loss", patience=1, min_delta=10)
    return fit(Net(), stopper, min_epochs=3, max_epochs=9)


@recipe
def learning_rate_finder_by_tuner():
    model, fitter = Net(), trainer(max_epochs=2)
    pl.tuner.Tuner(fitter).lr_find(model, min_lr=1e-3, num_training=14, early_stop_threshold=None)
    fitter.fit(model)
    return model, model.lr


@recipe
def learning_rate_finder_by_callback():
    finder = callbacks.LearningRateFinder(1e-3, num_training_steps=14, early_stop_threshold=None)
    model, metrics = fit(Net(), finder, max_epochs=2)
    return model, metrics, model.lr


@recipe(cpu_only=True)
def mixed_precision():
    return fit(Net(), precision="bf16-mixed")


@recipe
def double_precision():
    return fit(Net(), precision="64-true")


@recipe(cpu_only=True)
def compiled():
    class Traceable(Net):  # torch cannot trace `self.log`
        def training_step(self, batch, index):
            return self.loss(batch)

        def validation_step(self, batch, index):
            return self.loss(batch)

        def on_validation_batch_end(self, loss, *_):
            self.log("val/loss", loss)

    return fit(torch.compile(Traceable(), backend="eager"), max_epochs=2)


@recipe(slow=True, cpu_only=True)
def compiled_by_inductor():
    model = Net()
    # With dynamic shapes the kernels, and so the rounding, depend on the batches seen before.
    model.backbone = torch.compile(model.backbone, dynamic=False)
    return fit(model, max_epochs=2)


@recipe(starts_again="added, removed or reshaped")
def magnitude_pruning():
    return fit(Net(), callbacks.ModelPruning("l1_unstructured", amount=0.2))


@recipe
def lookahead_around_an_optimizer():
    class Lookahead(SGD):
        def __init__(self, parameters, lr):
            super().__init__(parameters, lr)
            self.calls = 0
            self.slow = [p.detach().clone() for p in self.param_groups[0]["params"]]

        def step(self, closure=None):
            loss = super().step(closure)
            self.calls += 1
            if self.calls % 3 == 0:
                for slow, fast in zip(self.slow, self.param_groups[0]["params"], strict=True):
                    fast.data.copy_(slow.lerp_(fast.data, 0.5))
            return loss

    class Looking(Net):
        def configure_optimizers(self):
            return Lookahead(self.parameters(), 0.2)

    return fit(Looking())


@recipe(slow=True)
def lbfgs():
    class SecondOrder(Net):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=2)

    return fit(SecondOrder())


@recipe(slow=True)
def warm_up_then_cosine():
    class Chained(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, 7)]
            chain = lr_scheduler.SequentialLR(optimizer, parts, [5])
            return [optimizer], [{"scheduler": chain, "interval": "step"}]

    return fit(Chained())


@recipe
def wrapper_that_shares_its_groups_with_an_inner_optimizer():
    class Centring(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {})
            self.inner = Adam(self.param_groups, 0.05)
            self.param_groups = self.inner.param_groups

        def step(self, closure):
            loss = closure()
            for p in self.param_groups[0]["params"]:
                p.grad -= p.grad.mean()
            self.inner.step()
            return loss

    class Centred(Net):
        def configure_optimizers(self):
            optimizer = Centring(self.parameters())
            return [optimizer], [lr_scheduler.StepLR(optimizer, 1, 0.5)]

    return fit(Centred())
