"""Reads a Trainer's metrics as numbers, and reduces them over all ranks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sweep.config.settings import Direction
from sweep.integrations.lightning import private
from sweep.integrations.lightning.devices import named
from sweep.integrations.lightning.private import Logged
from sweep.trial.messages import DirectionHint
from sweep.trial.process_group import gather

_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": sum, "min": min, "max": max}
# torchmetrics gives these a `higher_is_better` that is wrong, or holds for only a part of them.
_MISLABELLED = (
    *("SpectralDistortionIndex", "DaviesBouldinScore", "PerceptualPathLength"),
    *("WordInfoPreserved", "BinaryFairness", "BinaryGroupStatRates"),
)


def scalars(trainer: Any) -> dict[str, float]:
    """Read the metrics that are one number. A task may put anything among them."""
    numbers = {}
    for name, value in trainer.callback_metrics.items():
        with suppress(TypeError, ValueError, RuntimeError):
            if not isinstance(value, str):
                numbers[name] = float(value.item() if hasattr(value, "item") else value)
    return numbers


def is_per_batch(trainer: Any, metric: str) -> bool:
    """Say whether the metric is one number that is logged for single training batches."""
    how = private.logged(private.training_results(trainer)).get(metric)
    return metric in scalars(trainer) and (not how.per_epoch if how else metric.endswith("_step"))


def why_missing(trainer: Any, metric: str | None) -> str | None:
    """Say why a metric that the task logs is not among the scalars."""
    if metric in trainer.callback_metrics:
        return f"{metric} is not a single number: log one, such as its mean."
    how = private.logged(private.validation_results(trainer)).get(metric or "")
    if how and not how.per_epoch:
        return f"{metric} is logged only for single validation batches: log it with on_epoch=True."
    return None


def directions(trainer: Any, logged: Mapping[str, Logged]) -> set[DirectionHint]:
    """Give all that the task's metrics and callbacks say about directions, conflicts included."""
    members: dict[str, Any] = {}
    for module in trainer.lightning_module.modules():
        if named(module, "MetricCollection"):  # whose results may be logged as plain numbers
            members |= zip(module.keys(), module.children(), strict=False)  # `items` moves state
    members |= {name: how.metric for name, how in logged.items() if how.metric is not None}
    hints = {
        DirectionHint(name, direction, f"{type(metric).__name__}.higher_is_better")
        for name, metric in members.items()
        if (direction := _direction(metric))
    }
    for callback in trainer.callbacks:
        for kind in ("EarlyStopping", "ModelCheckpoint"):
            if named(callback, kind) and callback.monitor:
                source = f'{kind}(mode="{callback.mode}")'
                hints.add(DirectionHint(callback.monitor, callback.mode, source))
    return hints


def _direction(metric: Any) -> Direction | None:
    """Ask the class that computes the metric. A subclass may compute 1 - accuracy."""
    higher = getattr(metric, "higher_is_better", None)
    if not isinstance(higher, bool) or named(metric, *_MISLABELLED):
        return None
    for kind in type(metric).__mro__:
        if "higher_is_better" in vars(kind) or kind.__module__.startswith("torchmetrics."):
            return "max" if higher else "min"
        if {"compute", "update"} & vars(kind).keys():
            break
    return None


def publish(trainer: Any, values: Mapping[str, float]) -> None:
    """Show these values to the task's callbacks and schedulers, and to the task."""
    import torch

    device = trainer.strategy.root_device
    trainer.callback_metrics.update({k: torch.tensor(v, device=device) for k, v in values.items()})


def reduce(
    values: Mapping[str, float], logged: Mapping[str, Logged], world_size: int
) -> dict[str, float]:
    """Reduce all names in one exchange, so that one which only some ranks log cannot hang it."""
    own = {k: (v, replace(logged.get(k, Logged()), metric=None)) for k, v in values.items()}
    ranks = gather(own, world_size)
    names = dict.fromkeys(name for rank in ranks for name in rank)
    return {name: _combine([rank[name] for rank in ranks if name in rank]) for name in names}


def _combine(parts: list[tuple[float, Logged]]) -> float:
    first, how = parts[0]
    if how.synced or len(parts) == 1:
        return first
    if how.reduction == "mean":
        return sum(v * p.weight for v, p in parts) / sum(p.weight for _, p in parts)
    values = [value for value, _ in parts]
    # Python's min and max would hide a NaN.
    return next((v for v in values if v != v), _REDUCTIONS[how.reduction](values))
