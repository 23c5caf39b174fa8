"""Opens a run: a warm start, trials that are to run again, and the wait for earlier ones."""

import math

from sweep.config.job import Job
from sweep.engine.health import worth_a_probe
from sweep.errors import UsageError
from sweep.objective import Objective
from sweep.processes.tree import FENCE
from sweep.record import events as ev
from sweep.record.checkpoints import damage
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState, Trial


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


def retries(
    state: SweepState, folder: Folder, asked: bool, now: float, changed: bool = False
) -> list[ev.Event]:
    """Reset the failed trials: on request, with no result at all, or if they may be blameless.

    They go on from their checkpoints, unless the config has `changed`.
    """
    everyone = asked or state.best is None
    blameless = state.unchecked if worth_a_probe(state) else []

    def goes_on(trial: Trial) -> bool:
        if changed or trial.ran_out:
            return False
        point = trial.resume_point
        return trial.number in blameless or bool(point and folder.exists(point.checkpoint or ""))

    return [
        ev.TrialReset(trial.number, goes_on(trial), time=now)
        for trial in state.trials
        if (trial.can_be_retried and (everyone or trial.number in blameless))
        or (changed and trial.reports and not trial.finished)
    ]


def revivals(state: SweepState, job: Job, folder: Folder, now: float) -> list[ev.Event]:
    """Make the shelved trials paused ones again, if the budget has been raised."""
    options, before = job.settings.sweep, state.driver
    longer = (options.max_time or math.inf) > (before.max_time or math.inf)
    if not (job.settings.pruner.pauses and (longer or options.trials > before.trials)):
        return []
    return [
        ev.TrialPaused(trial.number, time=now)
        for trial in state.trials
        if trial.shelved and trial.resume_point and not damage(folder, trial.resume_point)
    ]


def fence(state: SweepState) -> float:
    """Say for how many seconds an earlier driver's trials may yet run on a cut-off host.

    The journal cannot say how long ago that driver ended: it may have been frozen, and clocks jump.
    """
    return FENCE if state.left_on - {state.driver.host} else 0.0


def trial_seed(sweep_seed: int, number: int) -> int:
    return (sweep_seed * 100_003 + number) % 2**31
