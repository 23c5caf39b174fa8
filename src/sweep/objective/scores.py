"""Defines a trial's score, and its values of the other metrics that the sweep asks about."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, TypeVar

from sweep.config.job import Job
from sweep.config.settings import Direction
from sweep.config.settings.schema import RETURNED, OnNan, Score
from sweep.space import Constraint

BAD_ENDINGS = frozenset({"diverged", "failed", "timed_out"})
NAN_GRACE = 5  # NaN scores before a fit's first finite one that `on_nan: auto` skips


class Report(Protocol):
    @property
    def step(self) -> int: ...

    @property
    def fit(self) -> int: ...

    @property
    def source(self) -> str | None: ...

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
    """Scores reports and ranks trials. Under `auto` the best report counts, until `settled`."""

    metric: str = RETURNED
    direction: Direction = "min"
    score: Score = "best"
    # Only a running sweep needs these.
    on_nan: OnNan = field(default="stop", compare=False)
    from_return: bool = field(default=False, compare=False)  # no metric is named
    others: tuple[tuple[str, Direction], ...] = ()  # the objectives after the first
    constraints: tuple[Constraint, ...] = ()
    repeats: int = 1

    @classmethod
    def of(cls, job: Job) -> "Objective":
        options = job.settings.sweep
        score, on_nan, unnamed = options.score, options.on_nan, options.metric is None
        if job.rules == 1:
            score = "best" if score == "auto" else score
            on_nan = "stop" if on_nan == "auto" else on_nan
        elif unnamed:
            score = "returned"
        asked = options.others, job.constraints, options.repeats
        return cls(options.metric or RETURNED, options.direction, score, on_nan, unnamed, *asked)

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

    def settled(self, returns: Counter[tuple[float, bool]]) -> "Objective":
        """Resolve `auto`, given the (value, named) pairs that tasks returned after several fits.

        A number that is the same for every trial is no score. While only one trial has returned,
        a whole number may yet be an exit code.
        """
        if self.score != "auto" or not returns:
            return self
        (value, named), times = next(iter(returns.items()))
        counts = named or len(returns) > 1 or (times == 1 and not value.is_integer())
        return replace(self, score="returned") if counts else self

    @property
    def extreme(self) -> str:
        """The word for the best value."""
        return "lowest" if self.direction == "min" else "highest"

    def describe(self) -> str:
        if self.others:
            return f"the front of {' and '.join(each.describe() for each in self.each)}"
        return f"the {self.extreme} {'return value' if self.from_return else self.metric}"

    def rule(self) -> str:
        """Say in words what a score will be."""
        best = f"A trial's score is the {self.extreme} {self.metric} that it reports"
        return {
            "best": f"{best}.",
            "auto": f"{best}, or what it returns after several fits.",
            "last": f"A trial's score is the last {self.metric} that it reports.",
            "returned": "A trial's score is what its task returns. Reports serve only to prune.",
        }[self.score]

    def loss(self, score: float) -> float:
        """Turn a score so that lower is better."""
        return score if self.direction == "min" else -score

    def value(self, report: Report) -> float | None:
        """Give the report's value of the metric, if it has a finite one."""
        return report.metrics.get(self.metric)

    def curve(self, reports: Iterable[Report]) -> list[tuple[int, float]]:
        """List the step and the value of each report that has one."""
        return [(r.step, value) for r in reports if (value := self.value(r)) is not None]

    def scored_curve(
        self, reports: Sequence[Report], score: float | None
    ) -> list[tuple[int, float]]:
        """Give the curve that a searcher is to see: one whose best value is the trial's score."""
        curve = self.curve(reports)
        if self.score in ("best", "auto") or score is None or not curve:
            return curve
        capped = [(step, max(value, score, key=self.loss)) for step, value in curve[:-1]]
        return [*capped, (curve[-1][0], score)]

    def losses(self, values: Mapping[str, float | None]) -> list[float | None]:
        """Give the loss of each objective, or None where it has no finite value."""
        found = ((each, values.get(each.metric)) for each in self.each)
        return [None if value is None else each.loss(value) for each, value in found]

    def values_at(
        self, reports: Sequence[Report], step: float, final: Mapping[str, float | None]
    ) -> dict[str, float | None]:
        """Give the measured metrics at a step: its own, the final ones, or the nearest step's."""
        before = [report.metrics for report in reversed(reports) if report.step <= step]
        after = (report.metrics for report in reports[len(before) :])
        sources = [*before[:1], final, *before[1:], *after]
        found = ((name, next((s for s in sources if name in s), None)) for name in self.measured)
        return {name: source[name] for name, source in found if source}

    def improves(self, report: Report, score: float | None, held: Report | None = None) -> bool:
        """Say whether the report beats the best score so far, that of `held`.

        A tie goes by the other objectives, and then to the earlier step.
        """
        value = report.metrics.get(self.metric)
        if value is None or score is None:
            return value is not None
        if value == score and held and self.others:
            pairs = zip(self.losses(report.metrics), self.losses(held.metrics), strict=True)
            return next(
                (a < b for a, b in pairs if a is not None and b is not None and a != b), False
            )
        return value < score if self.direction == "min" else value > score

    def rescores(self, report: Report, score: float | None, held: Report | None = None) -> bool:
        """Say whether the report gives its trial a new score."""
        if self.score == "last":
            return self.value(report) is not None
        return self.score != "returned" and self.improves(report, score, held)

    def records(self, reports: Iterable[R]) -> list[R]:
        """List the reports that beat all before them."""
        found: list[R] = []
        score = held = None
        for report in reports:
            if self.improves(report, score, held):
                found.append(report)
                score, held = self.value(report), report
        return found

    def best_report(self, reports: Iterable[R]) -> R | None:
        return next(reversed(self.records(reports)), None)

    def scored_report(self, reports: Sequence[R]) -> R | None:
        """Pick the report that gives a trial its score, step and checkpoint, unless it returns."""
        if self.score == "last":
            return next((r for r in reversed(reports) if self.value(r) is not None), None)
        return None if self.score == "returned" else self.best_report(reports)

    def divergence(self, report: Report, earlier: Sequence[Report] = ()) -> str | None:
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

    def can_win(self, trial: Trial) -> bool:
        return trial.score is not None and trial.status not in BAD_ENDINGS

    def place(self, trial: Trial) -> tuple[bool, float, int]:
        """Give the key that sorts trials by their score, best first. The earlier wins a tie."""
        # The last value of a trial that was cut short is not the one that it would end with.
        behind = self.score == "last" and trial.status != "completed"
        return behind, self.loss(trial.score or 0.0), trial.number

    def ranking(self, trials: Iterable[T]) -> list[T]:
        """Sort the trials that have a sound score, by that alone."""
        return sorted(filter(self.can_win, trials), key=self.place)

    def winner(self, trials: Iterable[T]) -> T | None:
        return next(iter(self.ranking(trials)), None)


def fitted_several_times(reports: Sequence[Report]) -> bool:
    return bool(reports) and reports[-1].fit > reports[0].fit


def may_return_score(reports: Sequence[Report]) -> bool:
    """Say whether, under `auto`, what the task returns after these reports comes before them."""
    return fitted_several_times(reports) or bool(reports and reports[-1].source)


def by_fit(reports: Sequence[Report], name: str) -> list[list[float]]:
    """List a metric's finite values, for each fit that has any."""
    fits: dict[int, list[float]] = {}
    for report in reports:
        if (value := report.metrics.get(name)) is not None:
            fits.setdefault(report.fit, []).append(value)
    return list(fits.values())
