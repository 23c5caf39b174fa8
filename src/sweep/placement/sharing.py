"""Decides how many trials share a GPU, from what NVML showed of trials that had one each."""

from collections.abc import Iterable
from statistics import fmean

from sweep.config.settings import Settings
from sweep.placement.sizing import MOST_TRIALS_ON_A_GPU
from sweep.record.events import GpuUse
from sweep.record.state import Attempt, SweepState

FEWEST_MEASURED = 3  # trials
_ROOM = 0.85  # of a GPU's memory and time, that sharing may fill


def is_measured(settings: Settings, logical_gpus: bool) -> bool:
    return settings.isolation == "shared" and settings.resources.gpus == "auto" and not logical_gpus


def sharers_now(settings: Settings, state: SweepState, logical_gpus: bool) -> int:
    """Give the measured trials on a GPU: 1 while they are being measured, 0 if they are not."""
    if not is_measured(settings, logical_gpus):
        return 0
    return 1 if state.settled.sharers is None else state.settled.sharers


def gpu_use(attempts: Iterable[Attempt]) -> GpuUse | None:
    """Give the mean utilisation, the highest peak and the smallest GPU of these attempts."""
    seen = [(a.spent.gpu, a.spent.busy) for a in attempts if a.spent and a.spent.gpu]
    if not (uses := [use for use, seconds in seen if seconds]):
        return None
    rates = [(use.utilisation, s) for use, s in seen if s and use.utilisation is not None]
    mean = round(fmean(*zip(*rates, strict=True)), 3) if rates else None
    return GpuUse(mean, max(use.peak for use in uses), min(use.total for use in uses))


def sharers(use: GpuUse) -> int:
    """Count the trials that fit in a GPU's memory, and that each add to its throughput.

    Processes take turns on a GPU, so one more pays while at least half of its work finds it idle.
    """
    fit = _ROOM * use.total / use.peak if use.peak else 2
    pay = 2 if use.utilisation is None else _ROOM / max(use.utilisation, 0.01) + 0.5
    return max(int(min(fit, pay, MOST_TRIALS_ON_A_GPU)), 1)


def larger_share(gpus: float) -> float:
    """Give the share of a GPU for a trial that has run out of memory in this one."""
    return 2 * gpus if 2 * gpus <= _ROOM else 1
