"""Opens a run: a warm start, trials that are to run again, and the wait for earlier ones."""

import math
from dataclasses import replace
from typing import Any

from sweep.config import tree
from sweep.config.changes import all_changes
from sweep.config.job import Job
from sweep.config.point import config_values, repeat_values
from sweep.engine.health import worth_a_probe
from sweep.errors import UsageError
from sweep.objective import Objective
from sweep.objective.results import front, ranked, result_of
from sweep.processes.tree import FENCE
from sweep.record import events as ev
from sweep.record.checkpoints import damage
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState, Trial

_FEWEST_LEADERS = 3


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
    for trial in (earlier.trials[point] for point in earlier.points):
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
    everyone = asked or not state.scored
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


def changes(state: SweepState, job: Job, now: float) -> list[ev.Event]:
    """Record what a resume changes, and what earlier trials had for newly swept keys."""
    stored = Job.from_dict(state.driver.job)
    found = all_changes(stored, job)
    events: list[ev.Event] = [ev.Changed(found, time=now)] if found else []
    new = [key for key in job.space.order if key not in stored.spec]
    # A composition is slow, so trials share one unless the new keys may depend on their points.
    linked = any("${" in str(tree.lookup(stored.config, key)) for key in new)
    above = [k for k in stored.spec if k in stored.groups or any(tree.is_under(n, k) for n in new)]
    composed: dict[str, dict[str, Any]] = {}
    for trial in state.trials if new else ():
        kind = repr(trial.params if linked else [trial.params.get(key) for key in above])
        if kind not in composed:
            composed[kind] = config_values(stored, trial.params, new)
        own = composed[kind]
        filled: dict[str, Any] = {}
        for key in new:
            if key in own and job.space.is_active(key, trial.params | filled):
                filled[key] = own[key]
        events += [ev.Filled(trial.number, filled, time=now)] if filled else []
    return events


def confirmation(state: SweepState, job: Job, now: float) -> list[ev.Event]:
    """Pick the leading points, which alone get the repeats that a resume adds."""
    options = job.settings.sweep
    if options.repeats <= state.objective.repeats:
        return []
    objective = replace(state.objective, constraints=job.constraints)
    results = [result_of(objective, result.runs) for result in state.results()]
    results = [result for result in results if result.trial.status == "completed"]
    most = min(max(options.keep_best, _FEWEST_LEADERS), max(len(state.points) // 2, 2))
    leaders = {
        r.trial.number for r in ranked(objective, results)[:most] + front(objective, results)
    }
    repeat = None
    if state.objective.repeats == 1 and (key := options.repeat_key):
        own = config_values(Job.from_dict(state.driver.job), {}, [key]).get(key)
        repeat = own if type(own) is int and 0 <= own < options.repeats else -1
    return [ev.RepeatsRaised(sorted(leaders), repeat, time=now)]


def exclusions(state: SweepState, job: Job, now: float) -> list[ev.Event]:
    """End what is left to run of the points that a new constraint on parameters forbids."""
    barred = [trial for trial in state.trials if not job.space.allows(trial.params)]
    return [
        *(ev.TrialEnded(t.number, "pruned", time=now) for t in barred if not t.finished),
        *(
            ev.PointDropped(p, time=now)
            for p in {t.point for t in barred}
            if state.missing_repeats(p)
        ),
    ]


def new_trial(
    job: Job, number: int, params: dict[str, Any], now: float, repeat: int = 0, **more: Any
) -> ev.TrialCreated:
    seed, extra = trial_seed(job.settings.sweep.seed, number), repeat_values(job, repeat)
    return ev.TrialCreated(number, params, seed, repeat=repeat, extra=extra, time=now, **more)


def trial_seed(sweep_seed: int, number: int) -> int:
    return (sweep_seed * 100_003 + number) % 2**31
