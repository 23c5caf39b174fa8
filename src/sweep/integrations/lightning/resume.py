"""Saves and restores what a fit has changed and Lightning's checkpoint leaves out."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from sweep.integrations.lightning import metrics, private, randomness, schedule, state_file
from sweep.integrations.lightning.batches import Batches, is_stateful
from sweep.integrations.lightning.changes import Anchors, Baseline, Changes
from sweep.integrations.lightning.devices import is_sharded, named
from sweep.integrations.store import FitFiles
from sweep.trial.session import Session

# Their state is about this process, or they are not there after a resume.
_UNWATCHED = ("Reporter", "Timer", "ProgressBar", "ThroughputMonitor", "DeviceStatsMonitor")
_FINDERS = ("LearningRateFinder", "BatchSizeFinder")


def anchors(trainer: Any, schedulers: list[Any]) -> Anchors:
    """Name the objects that Lightning makes or restores in each attempt."""
    groups = {
        "trainer": [trainer, trainer.strategy, trainer.precision_plugin],
        "wrapper": [] if trainer.model is trainer.lightning_module else [trainer.model],
        "logger": trainer.loggers,
        "optimizer": [*trainer.optimizers, *private.optimizer_wrappers(trainer)],
        "optimizer_state": [
            part for o in trainer.optimizers for part in (o.state, o.param_groups, *o.param_groups)
        ],
        "scheduler": schedulers,
    }
    return {(name, i): item for name, group in groups.items() for i, item in enumerate(group)}


def roots(trainer: Any) -> dict[str, Any]:
    found = {"model": trainer.lightning_module, "datamodule": trainer.datamodule}
    counts: Counter[str] = Counter()
    for callback in trainer.callbacks:
        name = type(callback).__name__
        if not named(callback, *_UNWATCHED) and name not in _FINDERS:
            found[f"{name}[{counts[name]}]" if counts[name] else name] = callback
            counts[name] += 1
    return found


class FitState:
    """One rank's objects through a fit, from the end of `setup`."""

    def __init__(self, session: Session, files: FitFiles, trainer: Any) -> None:
        self._session, self._files, self._trainer = session, files, trainer
        self._model = model = trainer.lightning_module
        self._sharded = is_sharded(trainer.strategy)
        self._schedulers: list[Any] = []
        self._optimizers: list[Any] = []
        self._weights: dict[str, Any] = {}
        self._val_loader: Any = None
        self._baseline = Baseline(self._anchors)
        if not self._sharded:
            self._baseline.add(roots(trainer))
        self._first_tensors = dict(_tensors(model))
        self._layout = _layout(model)
        self._baseline.max_bytes += 4 * self.size()
        self._settings = private.settings(trainer)
        self._hooks = 0
        self._saved: Changes | None = None
        self.batches = Batches(self._baseline, trainer)

    def _anchors(self) -> Anchors:
        weights: Anchors = {("weights", name): tensor for name, tensor in self._weights.items()}
        return {**anchors(self._trainer, self._schedulers), **weights}

    def watch_validation(self, loader: Any) -> None:
        if loader is not self._val_loader:
            self._val_loader = loader
            self._baseline.add({"val_dataloader": (*loader.flattened,)}, [self._model])

    def watch_optimizers(self) -> None:
        """Watch the attributes of optimizers that are not torch's, such as a wrapper's."""
        own = {
            f"{type(optimizer).__name__}[{index}]": vars(optimizer)
            for index, optimizer in enumerate(self._trainer.optimizers)
            if not type(optimizer).__module__.startswith("torch.")
        }
        if own and not self._sharded:
            self._baseline.add_whole(own, [self._model])

    def sanity_check(self) -> AbstractContextManager[None]:
        """A resume skips it, and so does not open what it opens."""
        return self._baseline.first_use()

    def before_training(self) -> None:
        self._optimizers = list(self._trainer.optimizers)
        self._schedulers = [config.scheduler for config in self._trainer.lr_scheduler_configs]

    def after_start(self) -> None:
        self._baseline.mark_started()
        self._hooks = private.count_hooks(self._model)

    def obstacle(self) -> str | None:
        """Say why the fit could not go on from a checkpoint of this moment, if it could not."""
        if [*map(id, self._optimizers)] != [*map(id, self._trainer.optimizers)]:
            return "the run replaced its optimizers"
        now = _layout(self._model)
        for name in () if self._sharded else {**self._layout, **now}:
            first, last = self._layout.get(name), now.get(name)
            if not (first and last and first[0] == last[0] and first[1] in (None, last[1])):
                return f"the run added, removed or reshaped {name}"
        if private.count_hooks(self._model) > self._hooks:
            return "the run put hooks on the model"
        return None

    def size(self) -> int:
        """Estimate the bytes of the model's weights."""
        return sum(4 * shape.numel() for _, shape in self._layout.values() if shape)

    def between_reloads(self) -> bool:
        """Whether the loaders date from an earlier epoch, so that a resume cannot make them."""
        age = self._trainer.current_epoch - private.last_reloads(self._trainer)[0]
        return bool(0 < age < self._trainer.reload_dataloaders_every_n_epochs)

    def parameter_groups(self) -> list[list[list[str | None]]]:
        names = {id(parameter): name for name, parameter in self._model.named_parameters()}
        groups = (optimizer.param_groups for optimizer in self._trainer.optimizers)
        return [[[names.get(id(p)) for p in g["params"]] for g in each] for each in groups]

    def regroup(self, saved: list[list[list[str | None]]]) -> None:
        """Give the optimizers the groups that the run added, so that their state can be loaded."""
        parameters = dict(self._model.named_parameters())
        pairs = zip(self._trainer.optimizers, self.parameter_groups(), saved, strict=False)
        for optimizer, now, groups in pairs:
            if now != groups and all(name in parameters for group in groups for name in group):
                optimizer.param_groups[:] = [
                    {**optimizer.defaults, "params": [parameters[name] for name in group]}
                    for group in groups
                ]

    def save(self, checkpoint: Mapping[str, Any], *, mid_epoch: bool) -> list[Changes]:
        """Return each rank's changes that are not in Lightning's `checkpoint`."""
        trainer, stored = self._trainer, checkpoint.get("state_dict", {})
        # Lightning loads weights before it widens a model to float64.
        self._weights = {
            name: tensor
            for name, tensor in _tensors(self._model)
            if torch.is_tensor(stored.get(name))
            and tensor.dtype != torch.float64
            and _shares_memory(stored[name], tensor)
        }
        # After a resume, a buffer that the run replaced is again the first object.
        first = (self._first_tensors.get(name) for name in self._weights)
        self._baseline.leave_out([*self._weights.values(), *first])
        settings = private.settings(trainer)
        extra = {
            "settings": {k: v for k, v in settings.items() if v != self._settings[k]},
            "reloads": private.last_reloads(trainer),
            "metrics": (dict(trainer.callback_metrics), dict(trainer.logged_metrics)),
            "has_validated": self._val_loader is not None,
        }
        if self.swapped_schedulers():
            extra["schedulers"] = list(trainer.lr_scheduler_configs)
        if not self._model.automatic_optimization or (mid_epoch and private.accumulates(trainer)):
            gradients = ((name, p.grad) for name, p in self._model.named_parameters())
            extra["gradients"] = {name: grad for name, grad in gradients if grad is not None}
        if mid_epoch:
            extra["epoch_sums"] = dict(private.training_results(trainer))
            extra["batches"] = self.batches.epoch
        return state_file.collect(self._baseline.save(extra), self._session.trial)

    def swapped_schedulers(self) -> bool:
        now = [id(config.scheduler) for config in self._trainer.lr_scheduler_configs]
        return now != [*map(id, self._schedulers)]

    def load_data(self, *, had_sanity_check: bool) -> None:
        """Make the loaders as the first attempt did, or as the last reload did."""
        trainer, progress = self._trainer, self._files.progress
        assert progress
        if (ranks := len(progress.random_states)) != self._session.trial.world_size:
            print(f"Resuming with the state of the first of {ranks} workers.", file=sys.stderr)
        self._saved = self._read()
        if had_sanity_check:
            with randomness.kept(self._session.trial.device):
                private.load_validation_data(trainer)
        if trainer.reload_dataloaders_every_n_epochs:
            self._apply(loaders_exist=False)
        private.load_training_data(trainer)

    def restore(self) -> None:
        """Restore the state at an epoch's start, or when its batches are about to be fetched."""
        trainer, trial, progress = self._trainer, self._session.trial, self._files.progress
        assert progress
        if (
            schedule.validates(trainer)
            and (loader := private.load_validation_data(trainer)) is not None
        ):
            self.watch_validation(loader)
        every = trainer.reload_dataloaders_every_n_epochs
        extra = self._apply(loaders_exist=not every)
        if not progress.finished and extra:
            self._restore_loaders(extra)
        private.change_settings(trainer, extra.get("settings", {}))
        if "schedulers" in extra:
            trainer.lr_scheduler_configs[:] = extra["schedulers"]
        if progress.mid_epoch:
            private.continue_sums(trainer, extra.get("epoch_sums", {}))
        for name, gradient in extra.get("gradients", {}).items():
            parameter = self._model.get_parameter(name)
            parameter.grad = gradient.to(parameter.device)
        if "metrics" in extra:
            trainer.callback_metrics.update(extra["metrics"][0])
            trainer.logged_metrics.update(extra["metrics"][1])
        else:
            metrics.publish(trainer, progress.metrics)
        if trial.rank < len(progress.random_states):
            randomness.restore(progress.random_states[trial.rank], trial.device)
        self._saved = None

    def _restore_loaders(self, extra: dict[str, Any]) -> None:
        trainer, progress = self._trainer, self._files.progress
        assert progress
        training = private.training_loaders(trainer)
        validation = self._val_loader.flattened if self._val_loader is not None else []
        if every := trainer.reload_dataloaders_every_n_epochs:
            private.set_last_reloads(trainer, extra["reloads"])
        for loader in validation if extra["has_validated"] else []:
            if getattr(loader, "persistent_workers", False) and not any(
                loader is other for other in training
            ):
                iter(loader)  # starting its workers draws a number
        same_ranks = len(progress.random_states) == self._session.trial.world_size
        if same_ranks and (epoch := extra.get("batches")) and not any(map(is_stateful, training)):
            print(f"Resuming: passing over {epoch.fetches} batches.", file=sys.stderr)
            self.batches.repeat(epoch)
        self._saved = self._read()  # iterating has changed the loaders, and what they refer to
        extra.update(self._apply(loaders_exist=not every))

    def _read(self) -> Changes | None:
        if not self._files.state.exists():  # version 0.1.0 saved only what Lightning does
            return None
        return state_file.read(self._files.state, self._session.trial)

    def _apply(self, *, loaders_exist: bool) -> dict[str, Any]:
        if self._saved is None:
            return {}
        self._weights = dict(_tensors(self._model))
        return self._baseline.apply(self._saved, self._trainer.strategy.root_device, loaders_exist)


def _tensors(model: Any) -> Iterator[tuple[str, Any]]:
    yield from model.named_parameters()
    yield from model.named_buffers()


def _shares_memory(a: Any, b: Any) -> bool:
    try:
        return bool(a.data_ptr() == b.data_ptr())
    except (RuntimeError, ValueError):  # sparse, sharded or lazy
        return True


def _layout(model: Any) -> dict[str, tuple[int, Any]]:
    """Give each saved tensor's shape, unless it is lazy, and each parameter's identity."""
    lazy = torch.nn.parameter.is_lazy
    return {
        name: (id(t) if isinstance(t, torch.nn.Parameter) else 0, None if lazy(t) else t.shape)
        for name, t in private.saved_tensors(model)
    }
