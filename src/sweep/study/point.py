"""A point with its runs, summed up. A plain trial is the case of one run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import stdev
from typing import Any, Generic, TypeVar

from sweep.study.objective import Objective
from sweep.study.reports import Metrics
from sweep.study.run import Run, means

T = TypeVar("T", bound=Run)
Place = tuple[bool, list[Any], float, int]


@dataclass(frozen=True, eq=False)
class Point(Generic[T]):
    trial: T  # its first run; with repeats a copy, whose score is the mean
    runs: list[T]
    by_repeat: dict[int, Metrics]  # of the runs that count
    values: Metrics  # their means
    losses: list[float | None]  # by objective
    excesses: list[float | None]  # by constraint: above 0 if it is broken, None if unknown
    broken: list[str]
    whole: bool  # it has a sound score from each of its repeats
    place: Place  # sorts eligible points, best first

    @classmethod
    def of(cls, objective: Objective, runs: list[T]) -> "Point[T]":
        first, repeated = runs[0], objective.repeats > 1
        sound = [run for run in runs if run.repeat >= 0 and run.can_win]
        counted = [run for run in sound if run.status == "completed" or not repeated]
        by_repeat = {run.repeat: run.values() for run in counted}
        values = means(list(by_repeat.values())) if counted else first.values()
        excesses = [each.excess(first.params, values) for each in objective.constraints]
        pairs = zip(objective.constraints, excesses, strict=True)
        losses, recent = objective.losses(values), 0.0
        if counted and objective.ties == "last_reports":
            recent = sum(run.recent_loss / len(counted) for run in counted)
        return cls(
            replace(first, runs=runs, mean=values.get(objective.metric)) if repeated else first,
            runs,
            by_repeat,
            values,
            losses,
            excesses,
            [each.text for each, excess in pairs if (excess or 0) > 0],
            len(counted) >= objective.repeats,
            (first.behind, losses, recent, first.number),
        )

    @property
    def number(self) -> int:
        return self.trial.number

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
    def distance(self) -> tuple[float, int, bool, float, int]:
        """Sorts the points that have a score and cannot win, by how near they come."""
        violation = sum(math.inf if each is None else max(each, 0) for each in self.excesses)
        return violation, -len(self.by_repeat), self.place[0], self.losses[0] or 0.0, self.number

    @property
    def error(self) -> float | None:
        """The standard error of the score."""
        scores = [run.score or 0.0 for run in self.runs if run.repeat in self.by_repeat]
        return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None

    def scores(self, which: int = 0) -> dict[int, float]:
        """Give the losses of one objective, by repeat."""
        objective = self.trial.objective
        losses = {at: objective.losses(values)[which] for at, values in self.by_repeat.items()}
        return {at: loss for at, loss in losses.items() if loss is not None}

    def beats(self, other: "Point[T]") -> bool:
        """Say whether it keeps the other off the front."""
        if self.place[0] != other.place[0]:
            return other.place[0]
        return dominates(self.losses, other.losses)


def dominates(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return a != b and all(x <= y for x, y in zip(a, b, strict=True))
