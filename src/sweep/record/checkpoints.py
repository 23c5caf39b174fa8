"""Decides which checkpoints are kept, and removes the rest."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sweep.errors import SweepError
from sweep.names import likely_direction
from sweep.objective import Objective
from sweep.objective.results import front, nearest, ranked
from sweep.record.events import Reported
from sweep.record.folder import Folder, trial_path
from sweep.record.state import Result, SweepState, Trial

# Whole and half-written ones. Whatever else a task puts beside them is its own.
_OURS = re.compile(r"step-\d+\.\d+|\.step-\d+\.\d+\.[0-9a-f]{8}\.partial")
MOST_CANDIDATES = 3  # metrics whose best step is kept, in case the task returns that value
_HELD_OUT = re.compile(r"(?i)val|dev|test")


def best_checkpoint(folder: Folder, trial: Trial) -> str | None:
    """Give the path or URL of the checkpoint that goes with the trial's score, if it was kept."""
    paths = (run.best_report.checkpoint for run in trial.runs or [trial] if run.best_report)
    return next((folder.uri(path) for path in paths if path and folder.exists(path)), None)


def damage(folder: Folder, report: Reported) -> str | None:
    """Say what is wrong with a report's checkpoint, if anything. Added files do no harm."""
    path = report.checkpoint or ""
    files, size = folder.size(path)
    if not files and not folder.exists(path):
        return "is gone"
    if report.size is None:  # format 1
        return "is cut short" if not size or _has_torn_archive(folder, path) else None
    had_files, had = report.size
    if files < had_files:
        return f"has {files} of its {had_files} files"
    if size < had or (size > had and files == had_files):
        return f"has {size:,} bytes, and was written with {had:,}"
    return None


def _has_torn_archive(folder: Folder, path: str) -> bool:
    """Look for a file of `torch.save` that lacks its end."""
    for file in Path(folder.uri(path)).rglob("*") if folder.is_local else ():
        if file.suffix in (".ckpt", ".pt", ".pth") and file.is_file():
            with file.open("rb") as opened:
                if b"PK\x03\x04".startswith(opened.read(4)) and not zipfile.is_zipfile(opened):
                    return True
    return False


class CheckpointCleaner:
    """Keeps the best checkpoint of the top finished trials, and what other trials may go on from.

    In a bucket it removes the rest in the background.
    """

    def __init__(self, folder: Folder, notice: Callable[[str], None] = lambda text: None) -> None:
        self._folder, self._notice = folder, notice
        self._remover = ThreadPoolExecutor(1, "sweep-checkpoints")
        self._failure: str | None = None  # of the first removal that failed; "" once it is told
        self._spared: dict[int, set[str]] = {}  # of failed, timed-out and shelved trials
        self._top: list[int] | None = None
        self._kept: dict[int, set[str]] = {}  # of unfinished trials
        self._rules: object = None  # by which `_top` was chosen and cleared

    def tidy(self, state: SweepState, trial_number: int) -> None:
        """Remove the checkpoints that an event of this trial has made needless."""
        trial = state.trials[trial_number]
        before, scored = self._top, trial.finished and state.objective.can_win(trial)
        changed, self._rules = self._rules != _rules(state), _rules(state)
        if (
            before is None
            or changed
            or (trial_number in before and not scored)
            or (trial.finished and not state.objective.plain)
        ):
            self._rank(state, state.trials)
        elif scored:
            self._rank(state, [state.trials[number] for number in {*before, trial_number}])
        for number in set(before or ()) - {trial_number, *(() if changed else self._top or ())}:
            self._clear(state, state.trials[number], _may_write(state.trials[number]))
        squeezed = self._spared and trial.status == "paused"
        if squeezed or _may_go_on(trial) or trial_number in self._spared:
            spared = self._spared
            self._spare(state, [state.trials[number] for number in {*spared, trial_number}])
            for number in spared.keys() - {trial_number}:
                if spared[number] != self._spared.get(number):
                    self._clear(state, state.trials[number], _may_write(state.trials[number]))
        self._clear(state, trial, _may_write(trial))

    def tidy_all(self, state: SweepState) -> None:
        """Remove all needless checkpoints, half-written ones too. Call it while no trial runs."""
        self._rank(state, state.trials)
        self._spare(state, state.trials)
        trials = state.trials
        if not self._folder.is_local:  # one listing, not one a trial
            files = self._folder.files("trials")
            having = {
                path.partition("/checkpoints/")[0] for path in files if "/checkpoints/" in path
            }
            trials = [trial for trial in trials if trial_path(trial.number) in having]
        for trial in trials:
            self._clear(state, trial, writing=False)
        self.wait()

    def would_keep(self, state: SweepState, trial: Trial) -> bool:
        """Say whether a trial with this score ranks among those that keep a checkpoint."""
        if not state.objective.plain:  # its other metrics and repeats may be yet to come
            return bool(state.driver.keep_best or state.objective.others)
        rivals = [state.trials[n] for n in self._top or () if not state.trials[n].shelved]
        top = state.objective.ranking([*rivals, trial])[: state.driver.keep_best]
        return any(each is trial for each in top)

    def wait(self) -> None:
        """Wait for the removals in the background."""
        self._remover.submit(lambda: None).result()
        self._tell()

    def close(self) -> None:
        """Drop the removals that have not begun. `tidy_all` makes up for them."""
        self._remover.shutdown(wait=False, cancel_futures=True)

    def _spare(self, state: SweepState, trials: list[Trial]) -> None:
        """Share out what paused trials leave of `keep_unfinished`, to the best trials first."""

        def promise(trial: Trial) -> tuple[bool, float, int]:
            return trial.score is None, state.objective.loss(trial.score or 0), -trial.number

        ended = [t for t in trials if _may_go_on(t) and t.number not in state.unchecked]
        ended.sort(key=promise)
        newest = [(t.number, path) for t in ended for path in _paths([t.resume_point])]
        failed = [pair for pair in newest if not state.trials[pair[0]].shelved]
        wanted = failed[: state.driver.keep_unfinished // 2] + newest
        wanted += [(t.number, path) for t in ended for path in sorted(in_use(state.objective, t))]
        # One that has yet to leave its slot may be pruned for want of room.
        gone = (t for t in state.trials if t.attempts and t.attempts[-1].ended)
        held = min(held_by_paused(state, gone), room_for_paused(state))
        self._spared = {}
        for number, path in list(dict.fromkeys(wanted))[: state.driver.keep_unfinished - held]:
            self._spared.setdefault(number, set()).add(path)

    def _rank(self, state: SweepState, trials: list[Trial]) -> None:
        if not state.objective.plain:
            self._top = keepers(state)
            return
        top = state.objective.ranking(trial for trial in trials if trial.finished)
        self._top = [trial.number for trial in top[: state.driver.keep_best]] if top else []

    def _clear(self, state: SweepState, trial: Trial, writing: bool) -> None:
        earlier = self._kept.pop(trial.number, set())
        keep = self._needed(state, trial)
        if not trial.finished:
            self._kept[trial.number] = keep
            if writing and keep == earlier:
                return
        known = earlier | _paths([*trial.reports]) if writing else None
        if self._folder.is_local:
            self._remove(trial.number, keep, known)
        else:
            self._remover.submit(self._remove, trial.number, keep, known)
        self._tell()

    def _remove(self, number: int, keep: set[str], known: set[str] | None) -> None:
        """Remove the trial's other checkpoints, or only those among `known`."""
        home = f"{trial_path(number)}/checkpoints"
        with self._tolerating():
            ours = {f"{home}/{name}" for name in self._folder.list(home) if _OURS.fullmatch(name)}
            for path in (ours if known is None else ours & known) - keep:
                with self._tolerating():
                    self._folder.remove(path)

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except SweepError as error:
            if self._failure is None:
                self._failure = str(error).partition("\n")[0]

    def _tell(self) -> None:
        if self._failure:
            self._notice(f"Warning: {self._failure} It is no longer needed; the sweep goes on.")
            self._failure = ""

    def _needed(self, state: SweepState, trial: Trial) -> set[str]:
        if not trial.finished or trial.number in state.unchecked:
            return in_use(state.objective, trial)
        spared = self._spared.get(trial.number, set())
        if trial.number not in (self._top or ()):
            return spared
        reports = [trial.best_report]
        if _may_flip(state):
            reports += trial.returned_report(), state.objective.best_report(trial.reports)
        return spared | _paths(reports)


def keepers(state: SweepState) -> list[int]:
    """List the trials whose scored checkpoint is kept.

    Those are the runs of the front, of the top points, and of points whose repeats go on. Where few
    can win, the nearest make up the number, as a constraint may yet be eased.
    """
    objective, most = state.objective, state.driver.keep_best
    ended: list[Result] = []
    going_on: list[Result] = []
    for result in state.results():
        open_ = state.missing_repeats(result.trial.number) or not all(
            r.finished for r in result.runs
        )
        (going_on if open_ else ended).append(result)
    top = [*ranked(objective, ended), *nearest(objective, ended)][:most]
    kept = [*front(objective, ended), *top, *(going_on if most or objective.others else ())]
    return [run.number for result in kept for run in result.runs if run.finished]


def held_by_paused(state: SweepState, trials: Iterable[Trial]) -> int:
    """Count the checkpoints of the paused ones among these trials."""
    return sum(len(in_use(state.objective, t)) for t in trials if t.status == "paused")


def room_for_paused(state: SweepState) -> int:
    """Count the checkpoints that paused trials may hold. Failed ones can claim up to half."""
    most = state.driver.keep_unfinished
    failed = sum(trial.can_be_retried and bool(trial.resume_point) for trial in state.trials)
    return most - min(failed, most // 2)


def in_use(objective: Objective, trial: Trial) -> set[str]:
    """List an unfinished trial's newest checkpoint, and those that may go with its score."""
    if (newest := trial.resume_point) is None:
        return set()
    # A resume would repeat the later steps, and an earlier one may be the best again.
    lasting = [report for report in trial.reports if report.step <= newest.step]
    return _paths([newest, *scored_reports(objective, lasting)])


def scored_reports(objective: Objective, reports: list[Reported]) -> list[Reported | None]:
    """Pick the reports whose checkpoint may turn out to go with the trial's score."""
    return [objective.scored_report(reports), *_candidates(objective, reports)]


def _may_go_on(trial: Trial) -> bool:
    return trial.can_be_retried or trial.shelved


def _may_write(trial: Trial) -> bool:
    return not (trial.finished and trial.attempts and trial.attempts[-1].ended is not None)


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
