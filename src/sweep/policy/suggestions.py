"""Keeps a searcher informed of the trials, and has its next point ready when a slot frees."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from sweep.policy.base import Change, End, Policy, Start, View, Wait, Work
from sweep.policy.history import History, observe
from sweep.record.state import SweepState
from sweep.search.base import Changes, Observation, Params, Searcher, apply_changes

_FRESH_FOR = 20.0  # seconds, or a hundred times what a new suggestion costs if that is more

Q = TypeVar("Q", contravariant=True)
A = TypeVar("A", covariant=True)


@dataclass(frozen=True)
class Suggestion:
    params: Params | None  # None: the space is used up
    seconds: float  # that it took


class AsyncSearcher(Protocol[Q, A]):
    """A searcher that is asked now and may answer later."""

    def ask(self, question: Q, /) -> None:
        """Start on an answer. A question holds what has changed in the history."""

    def answer(self) -> A | None:
        """Give the answer, once it is there."""


class InlineSearcher:
    """Runs a searcher in the caller's process, and keeps its history."""

    def __init__(self, searcher: Searcher, clock: Callable[[], float] = time.process_time) -> None:
        self._searcher, self._clock = searcher, clock
        self.history: list[Observation] = []

    def ask(self, changes: Changes) -> None:
        apply_changes(self.history, changes)
        started = self._clock()
        self._answer = Suggestion(self._searcher.suggest(self.history), self._clock() - started)

    def answer(self) -> Suggestion | None:
        return self._answer


class Suggestions:
    """Asks for one point at a time, and sends the searcher only what it has not seen."""

    def __init__(self, searcher: AsyncSearcher[Changes, Suggestion], record: SweepState) -> None:
        self._searcher, self._record, self._history = searcher, record, History(record, observe)
        self._changes = self._history.changes
        self._asked = self.exhausted = False
        self._known = 0  # the trials that there were at the last question
        self._prefetched_at: float | None = None

    def prepare(self) -> None:
        """Ask for the next point, unless that has been done."""
        if not self._asked and not self.exhausted:
            self._ask(self._changes())

    def prefetch(self, starting: Params, now: float) -> None:
        """Ask ahead, counting a trial that is about to start. A stale answer is asked for again."""
        position = len(self._record.warm) + len(self._record.study.members)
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
        elif any(trial.params == suggestion.params for trial in self._record.trials[self._known :]):
            return self.take(now)  # that point was started while it was thinking
        elif age > max(_FRESH_FOR, 100 * suggestion.seconds) and self._changes():
            return self.take(now)
        return suggestion.params

    def _ask(self, changes: Changes) -> None:
        self._searcher.ask(changes)
        self._asked, self._known = True, len(self._record.trials)
        self._history.note_sent(changes)


class NewPoints(Policy):
    """Starts the searcher's points, until the budget or the space is used up."""

    def __init__(self, searcher: AsyncSearcher[Changes, Suggestion], record: SweepState) -> None:
        self._suggestions, self._opened = Suggestions(searcher, record), False

    def points_left(self, view: View) -> int:
        return 0 if self._suggestions.exhausted else super().points_left(view)

    def review(self, view: View) -> Iterator[Change]:
        opening, self._opened = not self._opened, True
        if opening and self.points_left(view) and not view.waiting:
            self._suggestions.prepare()  # while the first slot is being set up
        yield from ()

    def next(self, view: View) -> Work:
        if not (left := self.points_left(view)):
            return Wait()
        if (params := self._suggestions.take(view.now)) is None:
            return Wait()
        # With one slot it would not know the last result, and a resumed sweep would differ.
        if view.slots > 1 and left > 1:
            self._suggestions.prefetch(params, view.now)
        return Start(params)

    def end(self, view: View) -> End:
        return End("space" if super().points_left(view) else "budget")
