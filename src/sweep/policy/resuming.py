"""Decides what a run opens with. These events are journalled in one append with its start."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sweep.config import tree
from sweep.config.changes import all_changes
from sweep.config.job import Job
from sweep.config.point import config_values
from sweep.policy import keeping
from sweep.policy.health import worth_a_check
from sweep.record import events as ev
from sweep.record.arguments import parsed_values
from sweep.record.checkpoints import damage
from sweep.record.folder import Folder
from sweep.record.state import SweepState, Trial
from sweep.study.study import Study

_FEWEST_LEADERS = 3


def retries(
    state: SweepState,
    folder: Folder,
    asked: bool,
    now: float,
    changed: bool = False,
    answered: bool = False,
) -> list[ev.Event]:
    """Reset the failed trials: on request, with no result at all, or if they may be blameless.

    So too the repeats that were stopped for those failures, or lost their checkpoint over them. All
    go on from their checkpoints, unless the config has `changed`.
    """
    everyone = asked or not state.study.scored
    mended = "sweep.score" in state.questions and not answered  # so its exit codes are no scores
    blameless = state.unchecked if worth_a_check(state) else []

    again = {
        trial.number
        for trial in state.trials
        if (trial.can_be_retried and (everyone or trial.number in blameless))
        or (changed and trial.reports and not trial.finished)
        or (mended and trial.returned and trial.returned.alone and trial.returned.is_exit_code)
    }
    return [*resets(state, folder, again, blameless, now, changed)]


def resets(
    state: SweepState,
    folder: Folder,
    again: Collection[int],
    blameless: Collection[int],
    now: float,
    changed: bool = False,
) -> list[ev.TrialReset]:
    """Reset the trials that are to run `again`, and the repeats that their failures have cost."""

    def goes_on(trial: Trial) -> bool:
        if changed or trial.reason in ("no_score", None) or lacks_its_model(trial):
            return False
        if trial.number in blameless:
            return True
        if point := trial.resume_point:
            return folder.exists(point.checkpoint or "")
        return trial.number in keeping.with_own_files(state)

    def lacks_its_model(trial: Trial) -> bool:
        repeat = state.objective.repeats > 1 and not trial.ended_badly
        paths = keeping.paths([trial.best_report]) if repeat and state.driver.keep_best else ()
        return not all(map(folder.exists, paths))

    def is_wanted_again(trial: Trial) -> bool:
        runs = state.study.point(trial.point).runs
        retried = trial.status == "completed" and any(run.number in again for run in runs)
        wanted = trial.reason == "race" or (retried and lacks_its_model(trial))
        return wanted and state.study.lacks_only_stopped(trial.point, again)

    return [
        ev.TrialReset(trial.number, goes_on(trial), time=now)
        for trial in state.trials
        if trial.number in again or is_wanted_again(trial)
    ]


def revivals(state: SweepState, job: Job, folder: Folder, now: float) -> list[ev.Event]:
    """Make the shelved trials paused ones again, if the budget has been raised."""
    options, before = job.settings.sweep, state.driver
    longer = (options.max_time or math.inf) > (before.max_time or math.inf)
    longer |= (options.target, options.patience) != (before.target, before.patience)
    if not (job.settings.pruner.pauses and (longer or options.trials > before.trials)):
        return []
    return [
        ev.TrialPaused(trial.number, time=now)
        for trial in state.trials
        if trial.reason == "shelved"
        and trial.resume_point
        and not damage(folder, trial.resume_point)
    ]


def changes(state: SweepState, job: Job, folder: Folder, now: float) -> list[ev.Event]:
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
        if stored.settings.sweep.command:  # which gets nothing from the config unasked
            own = own | parsed_values(folder, trial.number, new)
        filled: dict[str, Any] = {}
        for key in new:
            if key in own and job.space.is_active(key, trial.params | filled):
                filled[key] = own[key]
        events += [ev.Filled(trial.number, filled, time=now)] if filled else []
    return events


def confirmation(state: SweepState, job: Job, now: float) -> list[ev.Event]:
    """Pick the leading points, which alone get the repeats that a resume adds."""
    options = job.settings.sweep
    if options.runs <= state.objective.repeats:
        return []
    objective = replace(state.objective, constraints=job.constraints)
    study: Study[Trial] = Study(objective)
    for trial in state.trials:
        study.add(trial.with_report(None, objective=objective))
    most = min(max(options.keep_best, _FEWEST_LEADERS), max(len(study.members) // 2, 2))
    top = [trial for trial in study.ranking() if trial.status == "completed"][:most]
    leaders = {trial.number for trial in top + study.front() if trial.status == "completed"}
    repeat = None
    if state.objective.repeats == 1 and (key := options.repeat_key):
        own = config_values(Job.from_dict(state.driver.job), {}, [key]).get(key)
        repeat = own if type(own) is int and 0 <= own < options.repeats else -1
    return [ev.RepeatsRaised(sorted(leaders), repeat, time=now)]
