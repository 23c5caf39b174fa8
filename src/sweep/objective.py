"""Defines what a score is, and which trial wins."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from sweep.config.settings import Direction, SweepSettings

RETURNED = "score"  # the metric's name where the task's return value is the score
BAD_ENDINGS = frozenset({"diverged", "failed", "timed_out"})


class Report(Protocol):
    @property
    def step(self) -> int: ...

    @property
    def metrics(self) -> Mapping[str, float | None]:
        """The values by name. None stands for NaN or infinity."""


class Trial(Protocol):
    @property
    def number(self) -> int: ...

    @property
    def status(self) -> str: ...

    @property
    def score(self) -> float | None: ...


R = TypeVar("R", bound=Report)
T = TypeVar("T", bound=Trial)


@dataclass(frozen=True)
class Objective:
    """Scores reports and ranks trials. A trial's score is the best value that it has reported."""

    metric: str = RETURNED
    direction: Direction = "min"
    # Only a running sweep needs this: the journal holds a returned score as a report.
    from_return: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, settings: SweepSettings) -> "Objective":
        return cls(settings.metric or RETURNED, settings.direction, settings.metric is None)

    @property
    def extreme(self) -> str:
        """The word for the best value."""
        return "lowest" if self.direction == "min" else "highest"

    def describe(self) -> str:
        return f"the {self.extreme} {'return value' if self.from_return else self.metric}"

    def loss(self, score: float) -> float:
        """Turn a score so that lower is better."""
        return score if self.direction == "min" else -score

    def value(self, report: Report) -> float | None:
        """Give the report's value of the metric, if it has a finite one."""
        return report.metrics.get(self.metric)

    def curve(self, reports: Iterable[Report]) -> list[tuple[int, float]]:
        """List the step and the value of each report that has one."""
        return [(r.step, value) for r in reports if (value := self.value(r)) is not None]

    def improves(self, report: Report, score: float | None) -> bool:
        """Say whether the report beats the best score so far. A tie does not."""
        value = report.metrics.get(self.metric)
        if value is None or score is None:
            return value is not None
        return value < score if self.direction == "min" else value > score

    def records(self, reports: Iterable[R]) -> list[R]:
        """List the reports that beat all before them."""
        found, score = [], None
        for report in reports:
            if self.improves(report, score):
                found.append(report)
                score = self.value(report)
        return found

    def best_report(self, reports: Iterable[R]) -> R | None:
        """Pick the report that gives a trial its score, step and checkpoint."""
        return next(reversed(self.records(reports)), None)

    def divergence(self, report: Report) -> str | None:
        """Give the cause, if the report shows that training has diverged."""
        if self.metric in report.metrics and self.value(report) is None:
            return f"{self.metric} is NaN or infinite at step {report.step}"
        return None

    def returned_metrics(
        self, returned: float | dict[str, float | None] | None, *, reported: bool, scored: bool
    ) -> dict[str, float | None] | None:
        """Give the task's return value as metrics, or None if its reports take precedence."""
        if isinstance(returned, dict):
            return returned if self.from_return or not scored else None
        if returned is not None and (self.from_return or not reported):
            return {self.metric: returned if math.isfinite(returned) else None}
        return None

    def can_win(self, trial: Trial) -> bool:
        return trial.score is not None and trial.status not in BAD_ENDINGS

    def ranking(self, trials: Iterable[T]) -> list[T]:
        """Sort the trials that can win, best first. The earlier trial wins a tie."""
        rivals = filter(self.can_win, trials)
        return sorted(rivals, key=lambda trial: (self.loss(trial.score or 0.0), trial.number))

    def winner(self, trials: Iterable[T]) -> T | None:
        return next(iter(self.ranking(trials)), None)
