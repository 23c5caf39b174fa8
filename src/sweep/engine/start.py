"""What a driver records before it runs anything."""

from sweep.config.settings import SweepSettings
from sweep.engine.proposals import curve
from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.state import SweepState
from sweep.space import Space


def warm_start(settings: SweepSettings, metric: str, space: Space, now: float) -> list[ev.Event]:
    """The results of `sweep.warm_start` that lie in this space."""
    earlier = load_state(Folder(settings.warm_start or ""))
    theirs = (earlier.driver.metric, earlier.driver.direction)
    if theirs != (metric, settings.direction):
        raise UsageError(
            f"sweep.warm_start={settings.warm_start} was scored by {theirs[0]} ({theirs[1]}), "
            f"and this sweep is by {metric} ({settings.direction}).\n"
            f"Score it the same way:  sweep.metric={theirs[0]} sweep.direction={theirs[1]}\n"
            "Or start from nothing:  sweep.warm_start=null"
        )
    known = [(warm.params, warm.status, warm.curve) for warm in earlier.warm]
    for trial in earlier.trials:
        scores = curve(earlier, trial)
        if trial.finished or scores:
            status: ev.Ending = trial.status if trial.finished else "pruned"  # type: ignore[assignment]
            known.append((trial.params, status, scores))
    return [
        ev.WarmStarted(params, status, scores, time=now)
        for params, status, scores in known
        if space.contains(params)
    ]


def retries(state: SweepState, asked: bool, now: float) -> list[ev.Event]:
    """Failed trials run again on request, and whenever the sweep had no result at all."""
    if not asked and state.best is not None:
        return []
    return [
        ev.TrialReset(trial.number, time=now)
        for trial in state.trials
        if trial.status in ("failed", "timed_out")
    ]
