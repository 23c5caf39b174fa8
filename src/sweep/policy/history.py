"""Describes the trials to a searcher, and keeps track of what it has been told."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Literal

from sweep.record.events import WarmStarted
from sweep.record.state import SweepState, Trial
from sweep.search.base import Changes, Observation, Params
from sweep.study.objective import Objective
from sweep.study.run import BAD_ENDINGS
from sweep.study.statistics import levelled

_LEVELLERS = 20  # points that show how hard each repeat is


class History:
    """A warm start's trials, and then this sweep's points."""

    def __init__(
        self, record: SweepState, describe: Callable[[SweepState, Trial], Observation]
    ) -> None:
        self._record, self._describe = record, describe
        self._points: list[int] = []
        self._sent = 0  # the length of the searcher's history
        self._objective = record.objective  # by which that was scored
        self._running: Changes = {}  # as last sent; the rest of the history cannot change

    def changes(self) -> Changes:
        """Give the entries that the searcher has not seen as they are now."""
        record, points = self._record, self._points
        if self._objective != record.objective:
            self._objective, self._sent = record.objective, 0
        members = record.study.members
        points += reversed(list(islice(reversed(members), len(members) - len(points))))
        new = range(self._sent, len(record.warm) + len(points))
        current = {position: self._at(position, points) for position in (*self._running, *new)}
        return {at: seen for at, seen in current.items() if seen != self._running.get(at)}

    def note_sent(self, changes: Changes) -> None:
        self._sent = max([self._sent, *(position + 1 for position in changes)])
        known = self._running | changes
        self._running = {at: seen for at, seen in known.items() if seen.status == "running"}

    def number(self, position: int) -> int:
        """Give the number of the point at a position."""
        return self._points[position - len(self._record.warm)]

    def position(self, number: int) -> int:
        return len(self._record.warm) + bisect_left(self._points, number)

    def _at(self, position: int, points: list[int]) -> Observation:
        record = self._record
        if position >= len(record.warm):
            return self._describe(record, record.trials[points[position - len(record.warm)]])
        return warm_observation(record.objective, record.warm[position])


def warm_observation(objective: Objective, warm: WarmStarted) -> Observation:
    return _observation(objective, warm.params, warm.status, warm.curve, None)


def observe(record: SweepState, trial: Trial) -> Observation:
    """Describe a trial to a searcher. Its seconds are given only where time is the budget."""
    timed = record.driver.max_time is not None and trial.reports
    seconds = trial.running_seconds(until=trial.reports[-1].time) if timed else None
    curve = trial.scored_curve()
    seen = _observation(record.objective, trial.params, trial.status, curve, seconds)
    return seen if record.objective.plain else _of_point(record, trial, seen)


def _of_point(record: SweepState, first: Trial, seen: Observation) -> Observation:
    """Add the other objectives and the constraints, and what the point's repeats have shown."""
    objective, result = record.objective, record.study.point(first.number)
    pairs = zip(objective.constraints, result.excesses, strict=True)
    excesses = [excess for each, excess in pairs if each.metrics]
    seen = replace(seen, others=result.losses[1:], excesses=excesses)
    if objective.repeats == 1:
        return seen
    if any(run.ended_badly for run in result.runs):
        seen.status = "failed"
    elif record.study.missing_repeats(first.number) or not all(run.finished for run in result.runs):
        seen.status = "running"
    if result.by_repeat and seen.losses:
        # As it would have scored on the first repeat, for pruned points have run only that one.
        whole = (each for each in map(record.study.point, record.study.members) if each.whole)
        level = levelled([each.scores() for each in islice(whole, _LEVELLERS)])
        shift = level(result.scores(), first.repeat) - min(seen.losses)
        seen.losses = [loss + shift for loss in seen.losses]
    return seen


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
