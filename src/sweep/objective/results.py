"""Sums a point's runs up in one result, and ranks the results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Generic, Protocol, Self, TypeVar

from sweep.objective.scores import Objective, Trial

Values = dict[str, float | None]  # None stands for NaN or infinity


class Run(Trial, Protocol):
    @property
    def params(self) -> Mapping[str, Any]: ...

    @property
    def repeat(self) -> int: ...

    def values(self, objective: Objective) -> Values: ...

    def standing_for(self, runs: Sequence[Self], score: float | None) -> Self: ...


T = TypeVar("T", bound=Run)


@dataclass(frozen=True)
class PointResult(Generic[T]):
    trial: T  # its first run; with repeats a copy, whose score is the mean
    runs: list[T]
    by_repeat: dict[int, Values]  # of the runs that count
    values: Values  # their means
    losses: list[float | None]  # by objective
    excesses: list[float | None]  # by constraint: above 0 if it is broken, None if unknown
    broken: list[str]
    whole: bool  # it has a sound score from each of its repeats

    @property
    def feasible(self) -> bool:
        return not self.broken and None not in self.excesses

    @property
    def feasibility(self) -> bool | None:
        """As `feasible`, but None while nothing is broken and a value is missing."""
        return False if self.broken else self.feasible or None

    @property
    def eligible(self) -> bool:
        return self.whole and self.feasible and None not in self.losses

    @property
    def violation(self) -> float:
        return sum(math.inf if each is None else max(each, 0) for each in self.excesses)

    def scores(self, objective: Objective, which: int = 0) -> dict[int, float]:
        """Give the losses of one objective, by repeat."""
        losses = {at: objective.losses(values)[which] for at, values in self.by_repeat.items()}
        return {at: loss for at, loss in losses.items() if loss is not None}

    @property
    def error(self) -> float | None:
        """The standard error of the score."""
        scores = [run.score or 0.0 for run in self.runs if run.repeat in self.by_repeat]
        return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None


def result_of(objective: Objective, runs: list[T]) -> PointResult[T]:
    """Sum up the runs of one point."""
    first, repeated = runs[0], objective.repeats > 1
    sound = [run for run in runs if run.repeat >= 0 and objective.can_win(run)]
    counted = [run for run in sound if run.status == "completed" or not repeated]
    by_repeat = {run.repeat: run.values(objective) for run in counted}
    values = _means(list(by_repeat.values())) if counted else first.values(objective)
    excesses = [each.excess(first.params, values) for each in objective.constraints]
    pairs = zip(objective.constraints, excesses, strict=True)
    return PointResult(
        first.standing_for(runs, values.get(objective.metric)) if repeated else first,
        runs,
        by_repeat,
        values,
        objective.losses(values),
        excesses,
        [each.text for each, excess in pairs if (excess or 0) > 0],
        len(counted) >= objective.repeats,
    )


def _means(runs: list[Values]) -> Values:
    if len(runs) == 1:
        return runs[0]
    columns = {name: [run[name] for run in runs if name in run] for run in runs for name in run}
    return {
        name: None if None in column else _mean([value or 0.0 for value in column])
        for name, column in columns.items()
    }


def _mean(values: list[float]) -> float:
    # Equal values at a limit must not come out a rounding above it.
    return min(max(fmean(values), min(values)), max(values))


def ranked(objective: Objective, results: Iterable[PointResult[T]]) -> list[PointResult[T]]:
    """Sort the results that can win by the first objective, and a tie by the others."""

    def place(result: PointResult[T]) -> tuple[bool, list[Any], int]:
        return objective.place(result.trial)[0], result.losses, result.trial.number

    return sorted((result for result in results if result.eligible), key=place)


def front(objective: Objective, results: Iterable[PointResult[T]]) -> list[PointResult[T]]:
    """List the results that can win and that no other beats on one objective at no cost."""
    found: list[PointResult[T]] = []
    for result in ranked(objective, results) if objective.others else ():
        if found and objective.place(result.trial)[0] > objective.place(found[0].trial)[0]:
            break
        # In this order, none is dominated by a later one.
        if not any(dominates(each.losses, result.losses) for each in reversed(found)):
            found.append(result)
    return found


def nearest(objective: Objective, results: Iterable[PointResult[T]]) -> list[PointResult[T]]:
    """Sort the results that have a score and cannot win, by how near they come."""
    others = (result for result in results if result.by_repeat and not result.eligible)
    return sorted(others, key=lambda r: (r.violation, -len(r.by_repeat), objective.place(r.trial)))


def dominates(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return a != b and all(x <= y for x, y in zip(a, b, strict=True))
