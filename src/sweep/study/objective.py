"""What a sweep asks: which metrics, which way, under which constraints, and by which rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sweep.config.settings import Direction
from sweep.config.settings.schema import RETURNED, Auto, OnNan, Ties
from sweep.space import Constraint
from sweep.study.reports import Reported

NAN_GRACE = 5  # NaN scores before a fit's first finite one that `on_nan: auto` skips
Summary = Literal["best", "last"]


@dataclass(frozen=True)
class Objective:
    """The settings that bear on scores, with each `auto` as far as it has been settled."""

    metric: str = RETURNED
    direction: Direction = "min"
    score: str = "best"  # a name in `choices.SCORES`, or `auto` until it is settled
    others: tuple[tuple[str, Direction], ...] = ()  # the objectives after the first
    constraints: tuple[Constraint, ...] = ()
    repeats: int = 1
    smooth: int | Auto = 1
    ties: Ties = "first"
    on_nan: OnNan = "stop"
    from_return: bool = False  # no metric is named
    inferred: bool = False  # `score` was left to the table of `study.rules`
    summary: Summary = "best"  # which value of one fold counts
    dense: bool = False  # whole trials report streams that are long enough to be smoothed
    decided: bool = True  # False while a direction or the rule is in question: nothing is ranked

    @cached_property
    def plain(self) -> bool:
        """Whether one score of one trial decides."""
        return not (self.others or self.constraints or self.repeats > 1)

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        return self.metric, *(name for name, _ in self.others)

    @cached_property
    def directions(self) -> tuple[Direction, ...]:
        return self.direction, *(direction for _, direction in self.others)

    @cached_property
    def measured(self) -> tuple[str, ...]:
        """The metrics of the objectives and of the constraints."""
        constrained = (name for each in self.constraints for name in each.metrics)
        return tuple(dict.fromkeys([*self.metrics, *constrained]))

    @cached_property
    def each(self) -> list["Objective"]:
        """Every objective by itself."""
        return [Objective(*pair) for pair in zip(self.metrics, self.directions, strict=True)]

    @property
    def rule(self) -> str:
        """The kind of score that a trial of one fold gets."""
        return self.summary if self.score == "auto" else self.score

    @property
    def extreme(self) -> str:
        """The word for the best value."""
        return "lowest" if self.direction == "min" else "highest"

    def loss(self, score: float) -> float:
        """Turn a score so that lower is better."""
        return score if self.direction == "min" else -score

    def losses(self, values: Mapping[str, float | None]) -> list[float | None]:
        """Give the loss of each objective, or None where it has no finite value."""
        found = ((each, values.get(each.metric)) for each in self.each)
        return [None if value is None else each.loss(value) for each, value in found]

    def value(self, report: Reported) -> float | None:
        """Give the report's value of the metric, if it has a finite one."""
        return report.metrics.get(self.metric)

    def curve(self, reports: Iterable[Reported]) -> list[tuple[int, float]]:
        """List the step and the value of each report that has one."""
        return [(r.step, value) for r in reports if (value := self.value(r)) is not None]

    def divergence(self, report: Reported, earlier: Sequence[Reported] = ()) -> str | None:
        """Give the cause, if this report, after the earlier ones, shows that training diverged."""
        if self.metric not in report.metrics or self.value(report) is not None:
            return None
        cause = f"{self.metric} is NaN or infinite at step {report.step}"
        if self.on_nan != "auto":
            return cause if self.on_nan == "stop" else None
        before = [
            self.value(r)
            for r in earlier
            if r.fit == report.fit and r.step < report.step and self.metric in r.metrics
        ]
        if any(value is not None for value in before):
            return cause
        if len(before) < NAN_GRACE:
            return None
        return f"{cause}, and has never been finite (sweep.on_nan=skip waits longer)"
