"""Says whether several trials would fit on a GPU that each has had to itself."""

from sweep.placement.sharing import FEWEST_MEASURED, gpu_use, sharers
from sweep.record.state import SweepState
from sweep.views.usage import devices


def room_to_share(state: SweepState) -> int:
    """Count the trials that would fit on a GPU which each now has to itself; 0 if just one."""
    attempts = [attempt for trial in state.trials for attempt in trial.attempts]
    measured = sum(gpu_use(trial.attempts) is not None for trial in state.trials)
    alone = state.driver.isolation == "gpu" and all(len(devices(a)) == 1 for a in attempts)
    cramped = any("Out of memory" in (trial.cause or "") for trial in state.trials)
    if not alone or cramped or measured < FEWEST_MEASURED or not (use := gpu_use(attempts)):
        return 0
    each = sharers(use) if use.peak and use.utilisation is not None else 1
    return each if each > 1 else 0


def sharing_override(each: int) -> str:
    return f"isolation=shared resources.gpus={int(1000 / each) / 1000:g}"
