"""Keeps a searcher informed of the trials, and has its next point ready when a slot frees."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from sweep.objective import BAD_ENDINGS, Objective
from sweep.record.state import SweepState, Trial
from sweep.search.base import Observation, Params, Searcher

_FRESH_FOR = 20.0  # seconds, or a hundred times what a new suggestion costs if that is more

Changes = dict[int, Observation]  # by position in the searcher's history


@dataclass(frozen=True)
class Suggestion:
    params: Params | None  # None: the space is used up
    seconds: float  # that it took


class AsyncSearcher(Protocol):
    """A searcher that is asked now and may answer later."""

    def ask(self, changes: Changes) -> None:
        """Start on the next point, given what changed in the history."""

    def answer(self) -> Suggestion | None:
        """Give the point asked for, once it is there."""


class InlineSearcher:
    """Runs a searcher in the caller's process, and keeps its history."""

    def __init__(self, searcher: Searcher, clock: Callable[[], float] = time.process_time) -> None:
        self._searcher, self._clock = searcher, clock
        self.history: list[Observation] = []

    def ask(self, changes: Changes) -> None:
        for position, observation in sorted(changes.items()):
            self.history[position : position + 1] = [observation]
        started = self._clock()
        self._answer = Suggestion(self._searcher.suggest(self.history), self._clock() - started)

    def answer(self) -> Suggestion | None:
        return self._answer


class Suggestions:
    """Asks for one point at a time, and sends the searcher only what it has not seen."""

    def __init__(self, searcher: AsyncSearcher, record: SweepState) -> None:
        self._searcher, self._record = searcher, record
        self._sent = 0  # the length of the searcher's history
        self._objective = record.objective  # by which that was scored
        self._running: Changes = {}  # as last sent; the rest of the history cannot change
        self._asked = self.exhausted = False
        self._prefetched_at: float | None = None

    def prepare(self) -> None:
        """Ask for the next point, unless that has been done."""
        if not self._asked and not self.exhausted:
            self._ask(self._changes())

    def prefetch(self, starting: Params, now: float) -> None:
        """Ask ahead, counting a trial that is about to start. A stale answer is asked for again."""
        position = len(self._record.warm) + len(self._record.trials)
        self._ask(self._changes() | {position: Observation(starting)})
        self._prefetched_at = now

    def take(self, now: float) -> Params | None:
        """Give the next point, or None while it is being worked out or if there is none."""
        self.prepare()
        if not self._asked or (suggestion := self._searcher.answer()) is None:
            return None
        age = 0.0 if self._prefetched_at is None else now - self._prefetched_at
        self._asked, self._prefetched_at = False, None
        if suggestion.params is None:
            self.exhausted = True
        elif age > max(_FRESH_FOR, 100 * suggestion.seconds) and self._changes():
            return self.take(now)
        return suggestion.params

    def _ask(self, changes: Changes) -> None:
        self._searcher.ask(changes)
        self._asked = True
        self._sent = max([self._sent, *(position + 1 for position in changes)])
        known = self._running | changes
        self._running = {at: seen for at, seen in known.items() if seen.status == "running"}

    def _changes(self) -> Changes:
        if self._objective != self._record.objective:
            self._objective, self._sent = self._record.objective, 0
        new = range(self._sent, len(self._record.warm) + len(self._record.trials))
        current = {position: self._at(position) for position in (*self._running, *new)}
        return {at: seen for at, seen in current.items() if seen != self._running.get(at)}

    def _at(self, position: int) -> Observation:
        """Describe one entry of the history: the warm start's trials first, then this sweep's."""
        record = self._record
        if position >= len(record.warm):
            return observe(record, record.trials[position - len(record.warm)])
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
