"""One run of a point: its reports, and the score that the objective gives them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from sweep.config.settings import Direction
from sweep.study.curve import DENSE, Curve, noise_window
from sweep.study.names import COUNTERS, is_held_out, listed_direction
from sweep.study.objective import Objective
from sweep.study.reports import Metrics, Reason, Reported, Returned, Status
from sweep.study.scores import Score, Scored, kind_of_score, mean

BAD_ENDINGS = frozenset({"diverged", "failed", "timed_out"})
UNFINISHED = frozenset({"pending", "running", "paused", "interrupted"})
MOST_SOURCES = 8  # metrics whose best step is kept in case the task returns a value from there
_MOST_RECENT = 50  # reports whose mean breaks a tie


@dataclass(slots=True)
class Run:
    """Scores are worked out when they are read, from the reports that are new since then."""

    number: int
    params: dict[str, Any]
    objective: Objective = field(default_factory=Objective, kw_only=True, repr=False)
    status: Status = field(default="pending", kw_only=True)
    reason: Reason | None = field(default=None, kw_only=True)
    reports: list[Reported] = field(default_factory=list, kw_only=True)
    resume_point: Reported | None = field(
        default=None, kw_only=True
    )  # the newest with a checkpoint
    returned: Returned | None = field(default=None, kw_only=True)
    final: Metrics = field(default_factory=dict, kw_only=True)
    first: int | None = field(default=None, kw_only=True)  # of its point, if that is another run
    repeat: int = field(default=0, kw_only=True)
    # Of a copy that stands for its point: all the runs, and their mean score.
    runs: Sequence[Any] = field(default=(), kw_only=True)
    mean: float | None = field(default=None, kw_only=True)
    _curves: dict[Any, Curve] = field(default_factory=dict, init=False, repr=False, compare=False)
    _window: tuple[int, int] = field(default=(0, 1), init=False, repr=False, compare=False)

    @property
    def point(self) -> int:
        """The number of its point's first run."""
        return self.number if self.first is None else self.first

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def ended_badly(self) -> bool:
        return self.status in BAD_ENDINGS

    @property
    def can_win(self) -> bool:
        return not self.ended_badly and self.score is not None

    def add_report(self, report: Reported) -> None:
        if self.reports and self.reports[-1].step >= report.step:
            self.reports = [r for r in self.reports if r.step < report.step]
            self.resume_point = next((r for r in reversed(self.reports) if r.checkpoint), None)
            self.rescore(self.objective)
        self.reports.append(report)
        if report.checkpoint:
            self.resume_point = report

    def add_checkpoint(
        self, step: int, path: str, size: tuple[int, int] | None, checksum: tuple[int, int] | None
    ) -> None:
        report = next(report for report in reversed(self.reports) if report.step == step)
        report.checkpoint, report.size, report.checksum = path, size, checksum
        if self.resume_point is None or self.resume_point.step <= step:
            self.resume_point = report

    def with_report(self, report: Reported | None, **changes: Any) -> Self:
        """Make a copy that has one more report."""
        copy = replace(self, reports=list(self.reports), **changes)
        if report:
            copy.add_report(report)
        return copy

    def rescore(self, objective: Objective) -> None:
        self.objective, self._curves, self._window = objective, {}, (0, 1)

    @property
    def curve(self) -> Curve:
        """Its values of the metric as they were reported."""
        return self._curve(self.objective)

    @property
    def smoothed(self) -> Curve:
        return self._curve(self.objective, self.window)

    @property
    def window(self) -> int:
        """The number of reports in the running mean that scores it."""
        if self.objective.smooth != "auto":
            return self.objective.smooth
        values = self.curve.stream
        if len(values) < DENSE:
            return 1
        # While it runs, the window is chosen anew only when the stream has doubled.
        count = len(values) if self.finished else DENSE << (len(values) // DENSE).bit_length() - 1
        if self._window[0] != count:
            stream = self.curve.as_reported(values[:count])
            self._curves = {key: each for key, each in self._curves.items() if each.window == 1}
            self._window = count, noise_window(stream)
        return self._window[1]

    @property
    def rule(self) -> str:
        """The name of the kind of score that it gets."""
        objective = self.objective
        if self.returned and self.returned.alone:
            return "returned"
        if objective.inferred and objective.score != "returned" and self.curve.has_folds:
            return "mean"
        return objective.rule

    @property
    def scored_return(self) -> Returned | None:
        """What the task returned, if that is its score."""
        return self.returned if self.returned and self.rule == "returned" else None

    @property
    def scored(self) -> Scored | None:
        if returned := self.scored_return:
            matching = self._report_at(returned.step) if returned.step else None
            return Scored(returned.value, [matching or self.resume_point or self.reports[-1]])
        kind, curve = self._kind, self.smoothed
        if not curve.fits or (kind.unfinished == "unranked" and self.status != "completed"):
            return None
        scored = kind.of(curve)
        if scored and (newest := self.stand_in):
            return Scored(scored.value, [newest])
        return scored

    @property
    def stand_in(self) -> Reported | None:
        """The newest checkpoint's report, where a growing window shows the best step too late."""
        return self.resume_point if self.objective.smooth == "auto" and self.window > 1 else None

    @property
    def score(self) -> float | None:
        if self.runs:
            return self.mean
        return scored.value if (scored := self.scored) else None

    @property
    def best_report(self) -> Reported | None:
        """The report whose step and checkpoint go with the score."""
        return scored.reports[-1] if (scored := self.scored) else None

    @property
    def behind(self) -> bool:
        """Whether it ranks after all completed runs, as it would have ended with another score."""
        if self.status == "completed":
            return False
        too_short = self.objective.dense and len(self.curve.longest.values) < DENSE
        return too_short or self._kind.unfinished != "level"

    @property
    def recent_loss(self) -> float:
        """Its mean loss over the last quarter of its reports, and at least three."""
        count = len(self.curve.whole.values)
        most = min(max(count // 4, 3), _MOST_RECENT)
        return self.objective.loss(self.curve.recent_mean(count, most)) if count else 0.0

    def values(self) -> Metrics:
        """Give the metrics that the objective asks about, as they go with the score."""
        objective, scored = self.objective, self.scored
        found: Metrics = {}
        if objective.measured[1:]:
            steps = [report.step for report in scored.reports] if scored else [math.inf]
            found = means([self.values_at(step) for step in steps])
            if self.scored_return:
                found |= {name: self.final[name] for name in found.keys() & self.final.keys()}
        return found | {objective.metric: self.score}

    def values_at(self, step: float) -> Metrics:
        """Give the measured metrics at a step: its own, the final ones, or the nearest step's."""
        reports, found = self.reports, {}
        end = bisect_right(reports, step, key=lambda report: report.step)
        for name in self.objective.measured:
            if name in self.final and not (end and name in reports[end - 1].metrics):
                found[name] = self.final[name]
            elif name in self.curve.names:
                nearest = chain(range(end - 1, -1, -1), range(end, len(reports)))
                metrics = (reports[index].metrics for index in nearest)
                found[name] = next(each[name] for each in metrics if name in each)
        return found

    def scored_curve(self) -> list[tuple[int, float]]:
        """Give the curve that a searcher is to see: one whose best value is the score."""
        curve = [(each.report.step, each.value) for each in self.smoothed.whole.values]
        if not curve or (score := self.score) is None:
            return curve
        capped = [(step, max(value, score, key=self.objective.loss)) for step, value in curve]
        return capped if self.rule == "best" else [*capped[:-1], (curve[-1][0], score)]

    def candidates(self, until: float = math.inf) -> list[Reported]:
        """Pick the reports, up to a step, whose checkpoint may turn out to go with the score."""
        objective, curve = self.objective, self.smoothed
        if not curve.last(until):
            found = [each.best(until) for each in self._possible_sources()]
        elif objective.score == "auto":
            kinds = (self._kind, kind_of_score("returned"))
            found = [each for kind in kinds for each in kind.candidates(curve, until)]
        else:
            found = self._kind.candidates(curve, until)
        return [each.report for each in found if each]

    @property
    def _kind(self) -> Score:
        return kind_of_score(self.rule)

    def _possible_sources(self) -> list[Curve]:
        """List the curves of other metrics, at whose best step the task may take its score."""
        objective, curves = self.objective, []
        names = sorted(self.curve.names - COUNTERS, key=lambda n: (not is_held_out(n), n))
        for name in names[:MOST_SOURCES]:
            # A name may add a direction, and never takes the sweep's own away.
            ways: set[Direction] = {
                objective.direction,
                listed_direction(name) or objective.direction,
            }
            ways |= set() if objective.decided else {"min", "max"}
            curves += [self._curve(Objective(name, way)) for way in ways]
        return curves

    def _curve(self, objective: Objective, window: int = 1) -> Curve:
        key = objective.metric, objective.direction, window
        curve = self._curves.get(key) or self._curves.setdefault(key, Curve(objective, window))
        if curve.seen < len(self.reports):
            curve.add(self.reports[curve.seen :])
        return curve

    def _report_at(self, step: int) -> Reported | None:
        index = bisect_right(self.reports, step, key=lambda report: report.step)
        return self.reports[index - 1] if index and self.reports[index - 1].step == step else None


def means(each: list[Metrics]) -> Metrics:
    """Average metrics by name. One that is NaN anywhere has no mean."""
    if len(each) == 1:
        return each[0]
    columns = {name: [run[name] for run in each if name in run] for run in each for name in run}
    return {
        name: None if None in column else mean([value or 0.0 for value in column])
        for name, column in columns.items()
    }
