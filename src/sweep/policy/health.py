"""Tells failures that a point caused from those that would befall any point.

A failure is `unchecked` until the task is seen to work after it. When too many are, a check runs a
point that worked before, as far as its first report.
"""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Protocol

from sweep.errors import SweepError, UsageError
from sweep.record.events import Reported, Worker
from sweep.record.state import SweepState, Trial

CHECK = -1  # the key of a check among the running attempts
_CHECKS = 2  # that must fail, since a task may also fail by chance


class Outcome(Protocol):
    """How an attempt ended."""

    @property
    def kind(self) -> str: ...
    @property
    def cause(self) -> str | None: ...
    @property
    def traceback(self) -> str | None: ...


def worth_a_check(state: SweepState) -> bool:
    """Say whether the unchecked failures, with nothing to follow them, hint at a common cause."""
    if len(state.unchecked) != 1:
        return bool(state.unchecked)
    return not state.heard


class Health:
    """What a run has seen of whether the task works."""

    def __init__(self, state: SweepState, limit: int, retries: int) -> None:
        self._state, self.limit, self._retries = state, limit, retries
        self._metric = state.objective.metric
        self.checking = False  # a check runs, and has not reported yet
        self.scored = state.study.scored  # so the task has worked
        self.failures = 0
        self.tried = {trial.number for trial in state.trials if trial.attempts}  # in earlier runs
        # Each resume gets further into the space, so that no bad region blocks the sweep.
        self._most_initial = max(limit, 3 * len(self.tried))
        self._most_unchecked = limit
        self._first_failure: tuple[str, Outcome | None] = "", None
        self._missing_metric: str | None = None
        self._hinted = False
        self._failed_checks: list[tuple[int, Outcome]] = []  # with the trials that they repeat
        self._lost_checks = 0

    @property
    def hopeless(self) -> bool:
        """Whether to start no new trial, until one that is still running proves the task."""
        evidence = self._most_initial <= self.failures or bool(self._missing_metric)
        return not self.scored and self.limit > 0 and evidence

    @property
    def may_be_the_points(self) -> bool:
        """Whether it is `hopeless` for failures that other points may be spared."""
        return self.hopeless and bool(self._first_failure[1]) and not self._missing_metric

    @property
    def doubted(self) -> bool:
        """Whether a check has failed, so that only another check can clear the task."""
        return bool(self._failed_checks)

    def checked_by(self, workers: list[Worker]) -> list[int]:
        """List the failures for which a first report from these workers speaks: those there."""
        places, trials = _places(workers), self._state.trials
        return [
            number
            for number in self._state.unchecked
            if not trials[number].attempts or places & _places(trials[number].attempts[-1].workers)
        ]

    def broken(self, running: Collection[int]) -> bool:
        """Say whether points that worked before no longer do."""
        return len(self._failed_checks) >= _CHECKS or bool(
            self._failed_checks and not self._references(running)
        )

    def halts(self, running: Collection[int]) -> bool:
        """Say whether to start nothing, since the task may not work at all."""
        return self.checking or self.hopeless or self.broken(running)

    def reference(self, running: Collection[int], at_the_end: bool) -> Trial | None:
        """Pick the trial whose point a check is to run now, if one is due."""
        state = self._state
        if not (self.scored and state.unchecked) or len(self._failed_checks) >= _CHECKS:
            return None
        enough = self._failed_checks or len(state.unchecked) >= self._most_unchecked
        if not (enough or (at_the_end and worth_a_check(state))):
            return None
        best, failed = state.best, dict(self._failed_checks)

        def preference(trial: Trial) -> tuple[float, ...]:
            # Not the winner: a task may write to a path that it makes from its point.
            seconds = trial.running_seconds(until=trial.reports[0].time)
            unheard = trial.number not in state.heard
            return trial.number in failed, trial is best, trial.ended_badly, unheard, seconds

        return min(self._references(running), key=preference, default=None)

    def note_check(self, reference: int, outcome: Outcome | None) -> None:
        """Note how a check ended. None: it reached its first report."""
        if outcome is None:
            # Checks get rarer in a space with much that fails. Waiting costs no budget.
            self._most_unchecked *= 2
            self._failed_checks, self._lost_checks = [], 0
        elif outcome.kind in ("lost", "killed_for_memory") and self._lost_checks < self._retries:
            self._lost_checks += 1
        elif self._state.unchecked:
            self._failed_checks.append((reference, outcome))

    def note_failure(self, trial: Trial, outcome: Outcome | None) -> None:
        self.failures += 1
        if self.failures == 1:
            self._first_failure = f"Trial {trial.number}: {trial.cause}", outcome

    def forgive(self, failures: int) -> None:
        """Forget so many failures, and the failed checks: a bad GPU has caused them."""
        self.failures = max(self.failures - failures, 0)
        self.forget_checks()

    def forget_checks(self) -> None:
        self._failed_checks = []

    def note_missing_metric(self, trial: Trial, cause: str) -> None:
        if trial.number not in self.tried:
            self._missing_metric = cause

    def note_report(self, report: Reported, advice: str = "") -> str | None:
        """Note a report. Gives, once, a hint if it has a name near that of the missing metric."""
        objective, names = self._state.objective, report.metrics
        if objective.score == "returned":
            return None
        self.scored |= objective.value(report) is not None
        if self.scored or self._hinted or self._metric in names:
            return None
        plain = {name.lower().replace("_", "/"): name for name in names}
        near = get_close_matches(self._metric.lower().replace("_", "/"), plain, 1, cutoff=0.85)
        if not (near or advice):
            return None
        self._hinted = True
        other = f", but one has logged {plain[near[0]]}" if near else ""
        return (
            f"No trial has logged {self._metric} yet{other}. If the name is misspelt, the sweep "
            f"will stop when that trial ends.\n{advice}"
        ).strip()

    def why_hopeless(self) -> SweepError:
        if self._missing_metric:
            return SweepError(self._missing_metric)
        first, outcome = self._first_failure
        kind = UsageError if outcome and outcome.kind == "misconfigured" else SweepError
        return kind(
            f"The first {self.failures} trials all failed, so the sweep was stopped. If only "
            "their points are to blame, a resume goes on to others.\n"
            f"{first}\n{_details(outcome)}".rstrip()
        )

    def why_broken(self) -> SweepError:
        reference, outcome = self._failed_checks[0]
        error = outcome.traceback or outcome.cause or "It returned without a result."
        return SweepError(
            f"The point of trial {reference} worked before, and now fails before its first report. "
            "So the task or its environment is broken, and the sweep was stopped.\n"
            f"{error.rstrip()}\n"
            "The trials that failed meanwhile cost no budget, and go on from their checkpoints."
        )

    def _references(self, running: Collection[int]) -> list[Trial]:
        return [each for each in self._state.trials if each.reports and each.number not in running]


def _places(workers: list[Worker]) -> set[tuple[str, str]]:
    """List the GPUs of these workers, or else their hosts."""
    return {(worker.host, gpu) for worker in workers for gpu in worker.gpus or [""]}


def _details(outcome: Outcome | None) -> str:
    """Give what an outcome says beyond the first line of its cause."""
    return (outcome.traceback or (outcome.cause or "").partition("\n")[2]) if outcome else ""
