"""Recognises the weights of earlier fits, to tell stages from folds and to date test results."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import nlargest
from typing import Any

import torch

from sweep.integrations.lightning import objects

VALUES_PER_TENSOR = 1024
TRAINED_TENSORS = 16  # that stand for a model's trained weights: the largest
STAGE_SHARE = 0.25  # of those weights, above which the next fit continues them
_PAIR = struct.Struct("<IQ")

Digests = list[tuple[int, int]]  # of each parameter: a hash of its values, and its size


@dataclass
class FitHistory:
    """The weights that one fit has had. It is stored with the fit's checkpoints."""

    stage: bool
    initial: set[int]
    # By the hash of all weights: the largest trained tensors, packed as each checkpoint holds all.
    states: dict[int, bytes] = field(default_factory=dict)
    steps: dict[int, int] = field(default_factory=dict)  # report steps, by that hash
    recent: dict[int, int] = field(default_factory=dict)  # global steps, since the last report

    def add(self, weights: Digests, global_step: int) -> int:
        trained = (each for each in weights if each[0] not in self.initial)
        key = hash(tuple(weights))
        self.states[key] = _packed(nlargest(TRAINED_TENSORS, trained, lambda each: each[1]))
        self.recent[key] = global_step
        return key

    def add_report(self, weights: Digests, global_step: int, step: int) -> None:
        """Note a report. What the task has just saved, such as averaged weights, goes with it."""
        self.steps[self.add(weights, global_step)] = step
        for key, saved_at in self.recent.items():
            if saved_at == global_step:
                self.steps.setdefault(key, step)
        self.recent.clear()

    def is_continued_by(self, weights: Digests) -> bool:
        present = {digest for digest, _ in weights}
        return any(
            sum(size for digest, size in trained if digest in present)
            > STAGE_SHARE * sum(size for _, size in trained)
            for trained in (list(_PAIR.iter_unpack(state)) for state in self.states.values())
        )


def _packed(digests: Digests) -> bytes:
    return b"".join(_PAIR.pack(*each) for each in digests)


class History:
    """The weights of a task's fits, in order."""

    def __init__(self) -> None:
        self.fits: list[FitHistory] = []
        self._last: int | None = None  # the hash of the weights that training ended with

    @property
    def folds(self) -> int:
        return sum(not fit.stage for fit in self.fits)

    def begin(self, weights: Digests) -> FitHistory:
        stage = bool(self.fits) and self.fits[-1].is_continued_by(weights)
        self.fits.append(FitHistory(stage, {digest for digest, _ in weights}))
        return self.fits[-1]

    def resume(self, stored: Mapping[str, Any]) -> FitHistory:
        # Older checkpoints hold a global step and a list for each state.
        states = {k: v if type(v) is bytes else _packed(v[1]) for k, v in stored["states"].items()}
        self.fits.append(FitHistory(**{**stored, "states": states}))
        return self.fits[-1]

    def end(self, weights: Digests, global_step: int) -> None:
        self._last = self.fits[-1].add(weights, global_step)

    def step_of(self, weights: Digests, last_step: int) -> int | None:
        """Give the step that reported these weights, or 0. None if training ended with them."""
        key = hash(tuple(weights))
        step = max((fit.steps.get(key, 0) for fit in self.fits), default=0)
        ended_with = not self.fits or (key == self._last and step in (0, last_step))
        return None if ended_with else step


def digests(model: Any, state: Mapping[str, Any] | None = None) -> Digests:
    """Hash a model's parameters, or their values in a state dict, at any device and precision."""
    tensors = ((state or {}).get(name, own) for name, own in model.named_parameters())
    readable = (t for t in tensors if torch.is_tensor(t) and not torch.nn.parameter.is_lazy(t))
    return [(objects.digest(t, VALUES_PER_TENSOR, as_float=True), t.numel()) for t in readable]
