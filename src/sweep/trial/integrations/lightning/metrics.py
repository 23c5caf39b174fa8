"""Reads a Trainer's metrics as numbers, and reduces them over all ranks."""

from collections.abc import Callable, Mapping
from typing import Any

from sweep.trial.integrations.lightning.private import Logged

_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": sum, "min": min, "max": max}


def scalars(trainer: Any) -> dict[str, float]:
    return {k: float(v) for k, v in trainer.callback_metrics.items() if v.numel() == 1}


def publish(trainer: Any, values: Mapping[str, float]) -> None:
    """Show these values to the task's callbacks and schedulers, and to the task."""
    import torch

    device = trainer.strategy.root_device
    trainer.callback_metrics.update({k: torch.tensor(v, device=device) for k, v in values.items()})


def gather(value: Any, world_size: int) -> list[Any]:
    """Return each rank's value, on every rank."""
    if world_size == 1:
        return [value]
    import torch.distributed

    values = [None] * world_size
    torch.distributed.all_gather_object(values, value)
    return values


def reduce(
    values: Mapping[str, float], logged: Mapping[str, Logged], world_size: int
) -> dict[str, float]:
    """Reduce all names in one exchange, so that one which only some ranks log cannot hang it."""
    ranks = gather({k: (v, logged.get(k, Logged())) for k, v in values.items()}, world_size)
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
