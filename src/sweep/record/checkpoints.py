"""Decides which checkpoints are kept, and removes the rest."""

import re
from dataclasses import replace

from sweep.names import likely_direction
from sweep.objective import Objective
from sweep.record.events import Reported
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState, Trial

# Whole and half-written ones. Whatever else a task puts beside them is its own.
_OURS = re.compile(r"step-\d+\.\d+|\.step-\d+\.\d+\.[0-9a-f]{8}\.partial")
MOST_CANDIDATES = 3  # metrics whose best step is kept, in case the task returns that value
_HELD_OUT = re.compile(r"(?i)val|dev|test")


def best_checkpoint(folder: Folder, trial: Trial) -> str | None:
    """Give the path or URL of the checkpoint that goes with the trial's score, if it was kept."""
    path = trial.best_report.checkpoint if trial.best_report else None
    return folder.uri(path) if path and folder.exists(path) else None


class CheckpointCleaner:
    """Keeps the best checkpoint of the top finished trials, and what unfinished ones may need."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._top: list[int] | None = None
        self._kept: dict[int, set[str]] = {}  # of unfinished trials
        self._rules: object = None  # by which `_top` was chosen and cleared

    def tidy(self, state: SweepState, trial_number: int) -> None:
        """Remove the checkpoints that an event of this trial has made needless."""
        trial = state.trials[trial_number]
        before, ranked = self._top, trial.finished and state.objective.can_win(trial)
        changed, self._rules = self._rules != _rules(state), _rules(state)
        if before is None or changed or (trial_number in before and not ranked):
            self._rank(state, state.trials)
        elif ranked:
            self._rank(state, [state.trials[number] for number in {*before, trial_number}])
        for number in set(before or ()) - {trial_number, *(() if changed else self._top or ())}:
            self._clear(state, state.trials[number], writing=False)
        ended = bool(trial.attempts) and trial.attempts[-1].ended is not None
        self._clear(state, trial, writing=not (trial.finished and ended))

    def tidy_all(self, state: SweepState) -> None:
        """Remove all needless checkpoints, half-written ones too. Call it while no trial runs."""
        self._rank(state, state.trials)
        trials = state.trials
        if not self._folder.is_local:  # one listing, not one a trial
            files = self._folder.files("trials")
            having = {
                path.partition("/checkpoints/")[0] for path in files if "/checkpoints/" in path
            }
            trials = [trial for trial in trials if trial_path(trial.number) in having]
        for trial in trials:
            self._clear(state, trial, writing=False)

    def _rank(self, state: SweepState, trials: list[Trial]) -> None:
        ranked = state.objective.ranking(trial for trial in trials if trial.finished)
        self._top = [t.number for t in ranked[: state.driver.keep_best]] if ranked else []

    def _clear(self, state: SweepState, trial: Trial, writing: bool) -> None:
        earlier = self._kept.pop(trial.number, set())
        keep = self._needed(state, trial)
        if not trial.finished:
            self._kept[trial.number] = keep
            if writing and keep == earlier:
                return
        home = f"{trial_path(trial.number)}/checkpoints"
        surplus = {f"{home}/{name}" for name in self._folder.list(home) if _OURS.fullmatch(name)}
        surplus -= keep
        if writing:
            surplus &= earlier | {report.checkpoint for report in trial.reports}
        for path in surplus:
            self._folder.remove(path)

    def _needed(self, state: SweepState, trial: Trial) -> set[str]:
        if not trial.finished:
            return in_use(state.objective, trial)
        if trial.number not in (self._top or ()):
            return set()
        reports = [trial.best_report]
        if _may_flip(state):
            reports += trial.returned_report(), state.objective.best_report(trial.reports)
        return _paths(reports)


def in_use(objective: Objective, trial: Trial) -> set[str]:
    """List an unfinished trial's newest checkpoint, and those that may go with its score."""
    if (newest := trial.resume_point) is None:
        return set()
    # A resume would repeat the later steps, and an earlier one may be the best again.
    lasting = [report for report in trial.reports if report.step <= newest.step]
    return _paths([newest, objective.scored_report(lasting), *_candidates(objective, lasting)])


def _paths(reports: list[Reported | None]) -> set[str]:
    return {report.checkpoint for report in reports if report and report.checkpoint}


def _rules(state: SweepState) -> tuple[Objective, bool]:
    return state.objective, _may_flip(state)


def _may_flip(state: SweepState) -> bool:
    """Whether the next trial to return shows if returned values are scores."""
    lone = len(state.returns) == 1 and state.returns.total() == 1
    return state.driver.score == "auto" and lone and not next(iter(state.returns))[1]


def _candidates(objective: Objective, reports: list[Reported]) -> list[Reported | None]:
    """Pick the reports whose value the task is likely to return as its score."""
    if any(objective.value(report) is not None for report in reversed(reports)):
        if objective.score in ("best", "last") or (
            objective.score == "auto" and not reports[-1].fit
        ):
            return []
        latest = [report for report in reports if report.fit == reports[-1].fit]
        return [objective.best_report(reports), objective.best_report(latest)]
    names = sorted(reports[-1].metrics, key=lambda name: not _HELD_OUT.search(name))
    return [
        replace(
            objective, metric=name, direction=likely_direction(name) or objective.direction
        ).best_report(reports)
        for name in names[:MOST_CANDIDATES]
    ]
