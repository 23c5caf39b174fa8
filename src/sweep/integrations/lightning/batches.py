"""Records how an epoch's batches were drawn, so that a resume can draw the same ones again."""

from collections.abc import Callable, Sized
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from sweep.integrations.lightning import objects, private, randomness
from sweep.integrations.lightning.changes import Baseline, Changes

START = -1  # the moment at which the epoch's iterator is made; fetches count from 0


@dataclass
class Epoch:
    """The states from which an epoch's loaders drew, by fetch."""

    starts_workers: bool
    fetches: int = 0
    random_states: dict[int, Any] = field(default_factory=dict)
    loader_states: dict[int, Changes] = field(default_factory=dict)


class Batches:
    """Stands between the training loop and its loaders."""

    def __init__(self, baseline: Baseline, trainer: Any) -> None:
        self._baseline, self._trainer = baseline, trainer
        self._loader: Any = None
        self._addresses: set[objects.Address] = set()
        self._sizes: list[int] = []
        self._repeating: Epoch | None = None
        self._has_fetched = False
        self.epoch: Epoch | None = None

    def start(self, loader: Any) -> None:
        """Hear that the loop is about to iterate over `loader`."""
        is_new, self._loader = loader is not self._loader, loader
        if is_new:
            stop = [self._trainer.lightning_module]
            self._addresses = self._baseline.add({"train_dataloader": (*loader.flattened,)}, stop)
        self.epoch = None
        if self._repeating or _validates_in_mid_epoch(self._trainer):
            self._sizes = _sizes(loader.flattened)
            self.epoch = Epoch(self._repeating.starts_workers if self._repeating else is_new)
            self._before(self.epoch, START)

    def fetch(self, fetch: Callable[[], Any]) -> Any:
        if not self._has_fetched:
            self._has_fetched = True
            with self._baseline.first_use(self._addresses):
                return self._recorded(fetch)
        return self._recorded(fetch)

    def _recorded(self, fetch: Callable[[], Any]) -> Any:
        if (epoch := self.epoch) is None:
            return fetch()
        self._before(epoch, epoch.fetches)
        batch = fetch()
        # A loader shuffles at its first batch, and a short one does so each time it starts over.
        previous = epoch.fetches - 1
        if previous > 0 and all(previous % size for size in self._sizes):
            del epoch.random_states[previous]
        epoch.fetches += 1
        return batch

    def repeat(self, saved: Epoch) -> None:
        """Load and drop the batches that were trained on."""
        self._repeating = saved
        try:
            private.restart_loaders(self._trainer, new_workers=saved.starts_workers)
            assert self.epoch
            with suppress(StopIteration):
                while self.epoch.fetches < saved.fetches:
                    private.drop_batch(self._trainer)
            private.forget_fetches(self._trainer)
        finally:
            self._repeating = None

    def _before(self, epoch: Epoch, fetch: int) -> None:
        if saved := self._repeating:
            if fetch == START:
                self._baseline.revert(self._addresses)
            if fetch in saved.loader_states:
                device = self._trainer.strategy.root_device
                self._baseline.apply(deepcopy(saved.loader_states[fetch]), device)
            if fetch in saved.random_states:
                randomness.restore(saved.random_states[fetch], "cpu")
        epoch.random_states[fetch] = randomness.capture("cpu")
        if fetch <= 0:  # in the first epoch, hooks run between these two
            epoch.loader_states[fetch] = deepcopy(self._baseline.save({}, self._addresses))


def is_stateful(loader: Any) -> bool:
    """Whether Lightning restores this loader's position."""
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _validates_in_mid_epoch(trainer: Any) -> bool:
    interval = trainer.val_check_interval
    return trainer.enable_validation and not (
        isinstance(interval, float) and interval == 1 and not private.validates_by_clock(trainer)
    )


def _sizes(loaders: list[Any]) -> list[int]:
    sizes = []
    for loader in loaders:
        with suppress(TypeError, NotImplementedError):
            sizes.append(len(loader) if isinstance(loader, Sized) else 0)
    return [size for size in sizes if size]
