"""Describes the trials to a searcher, and keeps track of what it has been told."""

from collections.abc import Callable
from typing import Literal

from sweep.objective import BAD_ENDINGS, Objective
from sweep.record.state import SweepState, Trial
from sweep.search.base import Changes, Observation, Params


class History:
    """A warm start's trials, and then this sweep's."""

    def __init__(
        self, record: SweepState, describe: Callable[[SweepState, Trial], Observation]
    ) -> None:
        self._record, self._describe = record, describe
        self._sent = 0  # the length of the searcher's history
        self._objective = record.objective  # by which that was scored
        self._running: Changes = {}  # as last sent; the rest of the history cannot change

    def changes(self) -> Changes:
        """Give the entries that the searcher has not seen as they are now."""
        if self._objective != self._record.objective:
            self._objective, self._sent = self._record.objective, 0
        new = range(self._sent, len(self._record.warm) + len(self._record.trials))
        current = {position: self._at(position) for position in (*self._running, *new)}
        return {at: seen for at, seen in current.items() if seen != self._running.get(at)}

    def note_sent(self, changes: Changes) -> None:
        self._sent = max([self._sent, *(position + 1 for position in changes)])
        known = self._running | changes
        self._running = {at: seen for at, seen in known.items() if seen.status == "running"}

    def _at(self, position: int) -> Observation:
        record = self._record
        if position >= len(record.warm):
            return self._describe(record, record.trials[position - len(record.warm)])
        warm = record.warm[position]
        return _observation(record.objective, warm.params, warm.status, warm.curve, None)


def observe(record: SweepState, trial: Trial) -> Observation:
    """Describe a trial to a searcher. Its seconds are given only where time is the budget."""
    timed = record.driver.max_time is not None and trial.reports
    seconds = trial.running_seconds(until=trial.reports[-1].time) if timed else None
    curve = record.objective.scored_curve(trial.reports, trial.score)
    return _observation(record.objective, trial.params, trial.status, curve, seconds)


def _observation(
    objective: Objective,
    params: Params,
    status: str,
    curve: list[tuple[int, float]],
    seconds: float | None,
) -> Observation:
    seen: Literal["running", "completed", "pruned", "failed"] = "running"
    if status in BAD_ENDINGS:
        seen = "failed"
    elif status in ("completed", "pruned"):
        seen = "completed" if status == "completed" else "pruned"
    steps, losses = [step for step, _ in curve], [objective.loss(score) for _, score in curve]
    return Observation(params, seen, steps, losses, seconds)
