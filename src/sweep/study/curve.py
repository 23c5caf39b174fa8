"""A trial's values of one metric, with its best ones kept up to date report by report."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

from msgspec import Struct

from sweep.study.objective import Objective
from sweep.study.reports import Reported

DENSE = 40  # reports of one fit, from which a stream may be smoothed
TOLERANCE = 0.005  # the noise that smoothing leaves, as a share of the stream's size


class Value(Struct, frozen=True, gc=False):  # a large sweep has a million
    """The metric at a report: as reported, or the running mean up to there."""

    value: float
    report: Reported


@dataclass(slots=True)
class Fit:
    """The values of one fit or fold. `records` are those that beat all before them."""

    values: list[Value] = field(default_factory=list)
    records: list[Value] = field(default_factory=list)

    @property
    def best(self) -> Value:
        return (self.records or self.values)[-1]


class Curve:
    """Takes reports in order. With a `window`, the values are running means within each fit."""

    def __init__(self, objective: Objective, window: int = 1) -> None:
        self.objective, self.window = objective, window
        self.whole = Fit()  # over all fits
        self.fits: list[Fit] = []
        self.folds: dict[float, Fit] = {}  # of the reports whose fold is known
        self.names: set[str] = set()  # of all that has been reported
        self.seen = 0  # reports
        self.longest = Fit()
        self._weighed = 0  # how many of the whole's records are `of_weights`
        self._sum = Fraction()  # exact, or one huge early loss would drown all later ones

    def add(self, reports: Iterable[Reported]) -> None:
        metric = self.objective.metric
        for report in reports:
            self.seen += 1
            self.names.update(report.metrics)
            if (value := report.metrics.get(metric)) is not None:
                self._add(value, report)

    def as_reported(self, values: Sequence[Value]) -> list[float]:
        return [each.report.metrics[self.objective.metric] or 0.0 for each in values]

    def best(self, until: float = math.inf) -> Value | None:
        return _newest(self.whole.records, until) or self.last(until)

    def last(self, until: float = math.inf) -> Value | None:
        return _newest(self.whole.values, until)

    def best_of_last_fit(self, until: float = math.inf) -> Value | None:
        fit = next((f for f in reversed(self.fits) if f.values[0].report.step <= until), Fit())
        return _newest(fit.records, until)

    def best_of_last_fold(self, until: float = math.inf) -> Value | None:
        last = self.last(until)
        if last is None or last.report.fold is None:
            return self.best_of_last_fit(until)
        return _newest(self.folds[last.report.fold].records, until)

    def trainings(self, by_fold: bool) -> list[Fit]:
        """List the folds or the fits, without a closing report that only looks like another."""
        found = list(self.folds.values()) if by_fold else self.fits
        closing = len(found) > 1 and len(found[-1].values) == 1 and len(found[-2].values) > 2
        return found[:-1] if closing else found

    @property
    def has_folds(self) -> bool:
        return len(self.folds) > 2 or len(self.trainings(by_fold=True)) > 1

    @property
    def stream(self) -> list[Value]:
        """The values that may need smoothing: none if its best ones mostly have checkpoints."""
        return [] if 2 * self._weighed > len(self.whole.records) else self.longest.values

    def recent_mean(self, end: int, most: int) -> float:
        """Give the mean, as reported, of up to `most` values before index `end`."""
        values = self.as_reported(self.whole.values[max(end - most, 0) : end])
        return sum(value / len(values) for value in values)

    def _add(self, value: float, report: Reported) -> None:
        if report.fold and self.fits and not self.folds and "fold" not in report.metrics:
            # An integration starts to count only when a second model comes.
            self.folds[0] = Fit(list(self.whole.values), list(self.whole.records))
        if not self.fits or report.fit != self.fits[-1].values[0].report.fit:
            self.fits.append(Fit())
            self._sum = Fraction()
        fit, window = self.fits[-1], self.window
        if window > 1:
            leaving = self.as_reported([fit.values[-window]])[0] if len(fit.values) >= window else 0
            self._sum += Fraction(value) - Fraction(leaving)
            value = float(self._sum / min(len(fit.values) + 1, window))
        entry, full = Value(value, report), len(fit.values) + 1 >= window
        # Only a record of its fit can be one of the whole.
        if self._append(self.whole, entry, self._append(fit, entry, full)):
            self._weighed += report.of_weights
        if report.fold is not None:
            self._append(self.folds.setdefault(report.fold, Fit()), entry, full)
        if len(fit.values) > len(self.longest.values):
            self.longest = fit

    def _append(self, fit: Fit, entry: Value, may_be_record: bool) -> bool:
        """Add a value, and say whether it is a record."""
        fit.values.append(entry)
        if record := may_be_record and (not fit.records or self._beats(entry, fit.records[-1])):
            fit.records.append(entry)
        return record

    def _beats(self, new: Value, held: Value) -> bool:
        """A tie goes by the other objectives, and then to the earlier step."""
        objective = self.objective
        if new.value != held.value:
            return (new.value < held.value) == (objective.direction == "min")
        losses = (objective.losses(each.report.metrics)[1:] for each in (new, held))
        pairs = zip(*losses, strict=True)
        return next((a < b for a, b in pairs if a is not None and b is not None and a != b), False)


def noise_window(values: Sequence[float]) -> int:
    """Choose the window of a running mean that hides a stream's noise: 1 for a smooth curve.

    Noise shows as steps that turn round. Only the later half counts, as the score comes from there.
    """
    if len(values) < DENSE:
        return 1
    late = values[len(values) // 2 :]
    size = min(sum(abs(value) / len(late) for value in late), max(values) - min(values))
    if not 0 < size < math.inf:
        return 1
    steps = [(after - before) / size for before, after in pairwise(late)]
    variance = sum(max(-a * b, 0) for a, b in pairwise(steps)) / len(steps)
    return max(int(min(variance / TOLERANCE**2, len(values) // 4)), 1)


def without_luck(batches: Sequence[float]) -> float:
    """Sum up the values of single batches: the last if they go one way, else a late mean."""
    if len({after > before for before, after in pairwise(batches) if after != before}) < 2:
        return batches[-1]
    late = batches[-max(len(batches) // 4, DENSE) :]
    return sum(value / len(late) for value in late)


def _newest(values: list[Value], until: float) -> Value | None:
    index = bisect_right(values, until, key=lambda each: each.report.step)
    return values[index - 1] if index else None
