"""The events that open a run: a warm start, and trials that are to run again."""

from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.objective import Objective
from sweep.record import events as ev
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState


def warm_start(job: Job, now: float) -> list[ev.Event]:
    """List the results of `sweep.warm_start` that lie in this space."""
    settings, space = job.settings.sweep, job.space
    earlier = load_state(open_folder(settings.warm_start or ""))
    theirs, ours = earlier.objective, Objective.of(job)
    if (theirs.metric, theirs.direction) != (ours.metric, ours.direction):
        raise UsageError(
            f"sweep.warm_start={settings.warm_start} was scored by {theirs.metric} "
            f"({theirs.direction}), and this sweep is by {ours.metric} ({ours.direction}).\n"
            "Score it the same way:  "
            f"sweep.metric={theirs.metric} sweep.direction={theirs.direction}\n"
            "Or start from nothing:  sweep.warm_start=null"
        )
    known = [(warm.params, warm.status, warm.curve) for warm in earlier.warm]
    for trial in earlier.trials:
        scores = theirs.scored_curve(trial.reports, trial.score)
        if trial.finished or scores:
            status: ev.Ending = trial.status if trial.finished else "pruned"  # type: ignore[assignment]
            known.append((trial.params, status, scores))
    return [
        ev.WarmStarted(params, status, scores, time=now)
        for params, status, scores in known
        if space.contains(params)
    ]


def retries(state: SweepState, asked: bool, now: float) -> list[ev.Event]:
    """Reset the failed trials: on request, and whenever the sweep had no result at all."""
    if not asked and state.best is not None:
        return []
    return [
        ev.TrialReset(trial.number, time=now)
        for trial in state.trials
        if trial.status in ("failed", "timed_out")
    ]
