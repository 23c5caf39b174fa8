"""Asynchronous successive halving: at each rung, only the best 1/factor of the trials go on."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, takewhile
from operator import attrgetter, itemgetter, le
from typing import Any, NamedTuple, Protocol

from sweep.config.settings import PrunerSettings
from sweep.errors import UsageError
from sweep.policy.base import GoOn, Stop
from sweep.policy.feasibility import is_hopeless
from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.study.names import is_length
from sweep.study.objective import Objective

FIRST_RUNG = 1 / 9  # of the planned training, under `grace: auto`
MOST_RIVALS = 500  # the newest, so that a decision costs the same however long the sweep has run
MOST_RUNGS = 64
_ROUNDING = 1e-9
_FIT, _STEP = attrgetter("fit"), attrgetter("step")


def rungs(settings: PrunerSettings, last_step: int | None, limit: int = 12) -> list[int]:
    """List the first steps at which a trial can be pruned. The last step is never one of them."""
    end = min(last_step or math.inf, settings.max_steps or math.inf)
    if settings.name == "none" or (settings.grace == "auto" and end == math.inf):
        return []
    if settings.grace == "auto":
        settings = replace(settings, grace=math.ceil(end * FIRST_RUNG - _ROUNDING))
    return list(islice(takewhile(lambda step: step < end, _ladder(settings)), limit))


def _ladder(settings: PrunerSettings) -> Iterator[int]:
    if settings.grace == "auto" or settings.grace < 1 or not 1 < settings.factor < math.inf:
        raise UsageError("Pruning needs pruner.grace of at least 1 and pruner.factor above 1.")
    step, power = settings.grace, 0
    while True:
        yield step
        # A factor near 1 has many powers between two whole steps: jump over them.
        power = max(power, int(math.log(step / settings.grace, settings.factor)))
        previous = step
        while step <= previous:
            step = math.ceil(settings.grace * settings.factor**power - 1e-9)
            power += 1


class _Place(NamedTuple):
    fit: int | None  # None: fits are not told apart
    step: int  # within that fit
    progress: float | None


@dataclass
class _Ended:
    """The newest rivals at one place, among the first `count` trials."""

    count: int
    losses: list[list[float]]


class Standing(NamedTuple):
    """Where a trial stands at a rung."""

    step: int  # the rung's
    steps: float  # to the next one
    ahead: int  # how many rivals are better
    field: int  # the rivals and itself
    verdict: GoOn | Stop  # where it cannot be paused
    share: float | None = None  # of its training that is done, where rungs are shares
    spared: bool = False  # it may pass the leader, so no model is to cut it


class Rungs(Protocol):
    def standing(self, record: SweepState, report: Reported) -> Standing | None:
        """Compare a report with its rivals, if it is at a rung."""

    def places(self, record: SweepState) -> Sequence[float]:
        """List the first rungs, as steps, or as shares of a trial's training."""

    def length(self, record: SweepState, trial: Trial) -> float | None:
        """Give the steps that a trial will take, if a swept key such as `epochs` tells them."""


def place_among(own: list[float], rivals: list[list[float]], factor: float) -> tuple[int, bool]:
    """Count the rivals that are ahead of these losses, and say whether that is too many."""
    if len(own) > 1:
        beaten = sum(all(map(le, each, own)) and each != own for each in rivals)
        # With more objectives, fewer rivals are better on all of them.
        ahead = min(round(beaten * factor ** (len(own) - 1)), len(rivals))
        return ahead, ahead > len(rivals) / factor
    if not (losses := sorted(map(itemgetter(0), rivals))):
        return 0, False
    position = (len(losses) - 1) / factor  # of the 1/factor quantile, which is interpolated
    low, high = losses[math.floor(position)], losses[math.ceil(position)]
    return bisect_left(losses, own[0]), own[0] > low + (high - low) * (position % 1)


class FixedRungs:
    """Textbook ASHA: judges a trial once at each rung, by its first score at or past that step.

    Its rivals are the other trials' scores at the same place: in the same fit, and at the same
    progress, or where that is not known, at the same step of that fit.
    """

    def __init__(self, settings: PrunerSettings, last_step: int | None = None) -> None:
        self._settings = settings
        self._last_step = last_step  # what the config suggests
        self._ladder = _ladder(settings)
        self._steps = [next(self._ladder)]
        self._ended = lru_cache(32)(lambda *place: _Ended(0, []))

    def places(self, record: SweepState) -> Sequence[float]:
        return rungs(self._settings, None, MOST_RUNGS)

    def length(self, record: SweepState, trial: Trial) -> float | None:
        return None

    def standing(self, record: SweepState, report: Reported) -> Standing | None:
        objective, trial = record.objective, record.trials[report.trial]
        if objective.value(report) is None or self._is_last(record, report):
            return None
        last = trial.curve.last(report.step - 1)
        previous = last.report if last else None
        if (rung := self._rung(report.step)) == self._rung(previous.step if previous else 0):
            return None
        standing = Standing(self._steps[rung - 1], self._steps[rung] - report.step, 0, 1, GoOn())
        if not objective.plain:
            trial = trial.with_report(report)
        if objective.constraints and is_hopeless(record, trial.reports):
            return standing._replace(ahead=1, verdict=Stop("constraint"))
        rivals = self._rivals(record, trial, self._places(trial, report, previous))
        own: Any = objective.losses(trial.values_at(report.step) | report.metrics)
        ahead, behind = 0, False
        if None not in own:
            ahead, behind = place_among(own, rivals, self._settings.factor)
        verdict = Stop() if behind else GoOn()
        field = len(rivals) + 1
        return standing._replace(ahead=ahead, field=field, verdict=verdict, spared=not ahead)

    def _rivals(
        self, record: SweepState, own: Trial, places: tuple[_Place, _Place]
    ) -> list[list[float]]:
        """Give the losses of the newest feasible trials that ran the same repeat."""
        objective, study, trials = record.objective, record.study, record.trials

        def newest(some: Sequence[Trial]) -> list[list[float]]:
            others = (
                t for t in reversed(some) if t.number != own.number and t.repeat == own.repeat
            )
            able = (t for t in others if not objective.constraints or study.point(t.point).feasible)
            found = (_losses_at(objective, trial, *places) for trial in able)
            return list(islice(filter(None, found), MOST_RIVALS))

        # The trials before the first point that is still open can no longer change.
        end, ended = min(study.open_points(), default=0), self._ended(objective, places, own.repeat)
        if end < ended.count:
            ended.count, ended.losses = 0, []
        if end > ended.count:
            ended.losses = (newest(trials[ended.count : end]) + ended.losses)[:MOST_RIVALS]
            ended.count = end
        return (newest(trials[end:]) + ended.losses)[:MOST_RIVALS]

    def _places(
        self, trial: Trial, report: Reported, previous: Reported | None
    ) -> tuple[_Place, _Place]:
        """Give the places of a report, and of the trial's last one in the same fit."""
        if self._settings.by == "step":
            since = _Place(None, previous.step if previous else 0, None)
            return _Place(None, report.step, None), since
        reports = trial.reports
        end = bisect_left(reports, report.step, key=_STEP)
        start = bisect_left(reports, report.fit, 0, end, key=_FIT)
        before_fit = reports[start - 1].step if start else 0
        since = _Place(report.fit, 0, 0.0)
        if previous and previous.fit == report.fit:
            since = _Place(report.fit, previous.step - before_fit, previous.progress)
        return _Place(report.fit, report.step - before_fit, report.progress), since

    def _rung(self, step: int) -> int:
        while self._steps[-1] <= step:
            self._steps.append(next(self._ladder))
        return bisect_right(self._steps, step)

    def _is_last(self, record: SweepState, report: Reported) -> bool:
        if report.progress is not None and self._settings.by == "progress":
            return report.progress >= 1 - _ROUNDING
        params = record.trials[report.trial].params
        lengths = (value for key, value in params.items() if is_length(key))
        return report.step in (self._last_step, record.longest, *lengths)


def _losses_at(
    objective: Objective, trial: Trial, place: _Place, since: _Place
) -> list[float] | None:
    """Give a trial's loss of each objective at a place, or a further one's that came elsewhere."""
    values = {each.metric: _value_at(each, trial, place, since) for each in objective.each}
    if values[objective.metric] is not None and None in values.values():
        values = trial.values() | {k: v for k, v in values.items() if v is not None}
    losses: Any = objective.losses(values)
    return None if None in losses else losses


def _value_at(objective: Objective, trial: Trial, place: _Place, since: _Place) -> float | None:
    """Give a trial's score at a place, interpolated if it reported only on either side.

    One that was pruned or paused on the way there from `since` counts with its last score. Or else
    a trial that reports late would meet only the survivors.
    """
    reports = trial.reports
    if not reports:
        return None
    start, end = 0, len(reports)
    if place.fit is not None and (place.fit or reports[-1].fit):
        start, end = (find(reports, place.fit, key=_FIT) for find in (bisect_left, bisect_right))
    if start == end:
        return None
    timed = place.progress is not None and reports[end - 1].progress is not None
    offset = reports[start - 1].step if start else 0
    position = (lambda r: r.progress or 0.0) if timed else _STEP
    at, left = (position(p) if timed else p.step + offset for p in (place, since))
    if (reached := position(reports[end - 1])) < at - _ROUNDING:
        halted = trial.status in ("pruned", "paused")
        dropped = halted and end == len(reports) and reached > left + _ROUNDING
        return objective.value(reports[-1]) if dropped else None
    index = bisect_left(reports, at - _ROUNDING, start, end, key=position)
    if not (after := _first_score(objective, reports, range(index, end))):
        return None
    if position(after[0]) <= at + _ROUNDING:
        return after[1]
    if not (before := _first_score(objective, reports, range(index - 1, start - 1, -1))):
        return None
    share: float = (at - position(before[0])) / (position(after[0]) - position(before[0]))
    return before[1] + (after[1] - before[1]) * share


def _first_score(
    objective: Objective, reports: Sequence[Reported], indices: range
) -> tuple[Reported, float] | None:
    for index in indices:
        if (value := objective.value(reports[index])) is not None:
            return reports[index], value
    return None
