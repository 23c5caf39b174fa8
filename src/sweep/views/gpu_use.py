"""What NVML showed of the trials' GPUs, and whether several trials would fit on one."""

from collections.abc import Iterable
from statistics import fmean

from sweep.record.events import GpuUse
from sweep.record.state import Attempt, SweepState
from sweep.views.usage import devices

MOST_SHARING = 8
FEWEST_TRIALS = 3
_ROOM = 0.85  # of a GPU's memory and time, that sharing may fill


def gpu_use(attempts: Iterable[Attempt]) -> GpuUse | None:
    """Give the mean utilisation, the highest peak and the smallest GPU of these attempts."""
    seen = [(a.spent.gpu, a.spent.busy) for a in attempts if a.spent and a.spent.gpu]
    if not sum(seconds for _, seconds in seen):
        return None
    uses, weights = zip(*seen, strict=True)
    mean = round(fmean((use.utilisation for use in uses), weights), 3)
    return GpuUse(mean, max(use.peak for use in uses), min(use.total for use in uses))


def room_to_share(state: SweepState) -> int:
    """Count the trials that would fit on a GPU which each now has to itself; 0 if just one."""
    attempts = [attempt for trial in state.trials for attempt in trial.attempts]
    measured = sum(gpu_use(trial.attempts) is not None for trial in state.trials)
    alone = state.driver.isolation == "gpu" and all(len(devices(a)) == 1 for a in attempts)
    cramped = any("Out of memory" in (trial.cause or "") for trial in state.trials)
    if not alone or cramped or measured < FEWEST_TRIALS or not (use := gpu_use(attempts)):
        return 0
    each = int(_ROOM / max(use.peak / use.total, use.utilisation, _ROOM / MOST_SHARING))
    return each if each > 1 else 0


def sharing_override(each: int) -> str:
    return f"isolation=shared resources.gpus={int(1000 / each) / 1000:g}"
