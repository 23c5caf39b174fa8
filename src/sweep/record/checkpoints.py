"""Decides which checkpoints are kept, and removes the rest."""

import re

from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState, Trial

# Whole and half-written ones. Whatever else a task puts beside them is its own.
_OURS = re.compile(r"step-\d+\.\d+|\.step-\d+\.\d+\.[0-9a-f]{8}\.partial")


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

    def tidy(self, state: SweepState, trial_number: int) -> None:
        """Remove the checkpoints that an event of this trial has made needless."""
        trial = state.trials[trial_number]
        before, ranked = self._top, trial.finished and state.objective.can_win(trial)
        if before is None or (trial_number in before and not ranked):
            self._rank(state, state.trials)
        elif ranked:
            self._rank(state, [state.trials[number] for number in {*before, trial_number}])
        for number in set(before or ()) - {*(self._top or ()), trial_number}:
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
        if trial.finished:
            reports = [trial.best_report] if trial.number in (self._top or ()) else []
        else:
            newest, best = trial.resume_point, trial.best_report
            if newest and best and best.step > newest.step:
                # A resume would repeat that step, and an earlier one may be the best again.
                best = state.objective.best_report(
                    r for r in trial.reports if r.step <= newest.step
                )
            reports = [newest, best]
        return {report.checkpoint for report in reports if report and report.checkpoint}
