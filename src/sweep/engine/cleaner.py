"""Removes the checkpoints that the policy does not keep, and large files with them."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from posixpath import basename

from sweep.config.settings.schema import ALL
from sweep.errors import SweepError
from sweep.policy import keeping
from sweep.policy.base import Policy
from sweep.record import events as ev
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState, Trial
from sweep.workdir import own_files
from sweep.workdir.copy import WorkingCopy

# Whole and half-written ones. Whatever else a task puts beside them is its own.
_OURS = re.compile(r"step-\d+\.\d+|\.step-\d+\.\d+\.[0-9a-f]{8}\.partial")


class CheckpointCleaner:
    """Follows the journal's events. What may be slow happens in the background."""

    def __init__(
        self,
        folder: Folder,
        notice: Callable[[str], None] = lambda text: None,
        policy: Policy | None = None,
    ) -> None:
        self._folder, self._notice, self._policy = folder, notice, policy or Policy()
        self._remover = ThreadPoolExecutor(1, "sweep-checkpoints")
        self._failure: str | None = None  # of the first removal that failed; "" once it is told
        self._held: dict[int, set[str]] = {}  # by trial: its journalled checkpoints that remain
        self._spared: dict[int, set[str]] = {}  # of failed, timed-out and shelved trials
        self._top: set[int] = set()  # the points that keep their scores' checkpoints
        self._may_go_on: set[int] = set()  # failed trials that keep their own files

    def tidy(self, state: SweepState, *events: ev.Event) -> None:
        """Remove the checkpoints that these events, which `state` has, have made needless."""
        numbers: set[int] = set()
        for event in events:
            if isinstance(event, ev.Reported | ev.Checkpointed) and event.checkpoint:
                self._held.setdefault(event.trial, set()).add(event.checkpoint)
            if isinstance(event, ev.Settled):
                numbers |= self._held.keys()
            numbers.update(event.trials if isinstance(event, ev.Checked) else ())
            numbers.update([event.trial] if hasattr(event, "trial") else ())
        trials = [state.trials[number] for number in numbers]
        if not all(isinstance(event, ev.Reported | ev.Checkpointed) for event in events) and trials:
            numbers |= self._rank(state) | self._spare(state, trials)
            if any(trial.can_be_retried for trial in trials):
                before, self._may_go_on = self._may_go_on, keeping.with_own_files(state)
                numbers |= before - self._may_go_on
        for trial in (state.trials[number] for number in numbers):
            self._clear(state, trial, _may_write(trial))
            if not _may_write(trial):
                self._clear_files(state, trial)

    def tidy_all(self, state: SweepState) -> None:
        """Remove all needless checkpoints, half-written ones too. Call it while no trial runs."""
        trials = state.trials
        self._rank(state)
        self._spare(state, trials)
        self._may_go_on = keeping.with_own_files(state)
        if not self._folder.is_local:  # one listing, not one a trial
            sizes = self._folder.sizes("trials")
            large = (
                p for p, size in sizes.items() if own_files.is_large(p, size) or _OURS.search(p)
            )
            having = {"/".join(path.split("/")[:2]) for path in large}
            trials = [trial for trial in trials if trial_path(trial.number) in having]
        for trial in trials:
            self._clear(state, trial, writing=False)
            if self._folder.is_local and trial.finished:  # its driver may have been killed
                with self._tolerating(), self._folder.explained("tidy", trial_path(trial.number)):
                    WorkingCopy(Path(self._folder.uri(trial_path(trial.number)))).collect()
            self._clear_files(state, trial)
        self.wait()

    def wait(self) -> None:
        """Wait for the removals in the background."""
        self._remover.submit(lambda: None).result()
        self._tell()

    def close(self) -> None:
        """Drop the removals that have not begun. `tidy_all` makes up for them."""
        self._remover.shutdown(wait=False, cancel_futures=True)

    def _rank(self, state: SweepState) -> set[int]:
        """Ask the policy again, and name the trials that have lost their place."""
        before, self._top = self._top, self._policy.keeps(state)
        return {number for point in before - self._top for number in state.study.members[point]}

    def _spare(self, state: SweepState, changed: list[Trial]) -> set[int]:
        """Share the room for ended trials again, and name those whose share has changed."""
        before = self._spared
        if not any(
            keeping.may_go_on(t) or t.number in before or (before and t.status == "paused")
            for t in changed
        ):
            return set()
        numbers = {*before, *(trial.number for trial in changed)}
        self._spared = keeping.spared(state, (state.trials[number] for number in numbers))
        return {number for number in before if before[number] != self._spared.get(number)}

    def _needed(self, state: SweepState, trial: Trial) -> set[str]:
        if not trial.finished or trial.number in state.unchecked:
            return keeping.in_use(trial)
        spared = self._spared.get(trial.number, set())
        kept = trial.point in self._top and not trial.ended_badly
        return spared | keeping.of_score(trial) if kept else spared

    def _clear(self, state: SweepState, trial: Trial, writing: bool) -> None:
        keep, held = self._needed(state, trial), self._held.pop(trial.number, set())
        if keep:
            self._held[trial.number] = set(keep)
        if writing and held <= keep:
            return
        if self._folder.is_local:
            self._remove(trial.number, keep, held if writing else None)
        else:
            self._remover.submit(self._remove, trial.number, keep, held if writing else None)
        self._tell()

    def _clear_files(self, state: SweepState, trial: Trial) -> None:
        """Remove a finished trial's large files, or if it keeps them, their copies."""
        run = state.drivers[trial.attempts[-1].run] if trial.attempts else None
        if not (run and run.own_files and trial.finished) or state.driver.keep_best == ALL:
            return
        number, keeps = trial.number, trial.point in self._top and not trial.ended_badly
        may_go_on = number in state.unchecked or number in self._spared or number in self._may_go_on
        if state.objective.decided and not may_go_on:  # until then, any trial could win
            tidy = own_files.store_once if keeps else own_files.remove_large
            self._remover.submit(self._tolerating()(tidy), self._folder, number)

    def _remove(self, number: int, keep: set[str], among: set[str] | None) -> None:
        """Remove the trial's other checkpoints: all, or only those `among` some."""
        home = f"{trial_path(number)}/checkpoints"
        with self._tolerating():
            names = self._folder.list(home) if among is None else map(basename, among)
            for path in {f"{home}/{name}" for name in names if _OURS.fullmatch(name)} - keep:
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


def _may_write(trial: Trial) -> bool:
    return not (trial.finished and trial.attempts and trial.attempts[-1].ended is not None)
