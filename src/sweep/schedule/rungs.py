"""Asynchronous successive halving: at each rung, only the best 1/factor of the trials go on."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import Literal, NamedTuple

from sweep.config.settings import PrunerSettings
from sweep.errors import UsageError
from sweep.names import is_length
from sweep.objective import Objective
from sweep.objective.results import dominates
from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.schedule.feasibility import is_hopeless

MOST_RIVALS = 500  # the newest, so that a decision costs the same however long the sweep has run
_ROUNDING = 1e-9
_FIT, _STEP = attrgetter("fit"), attrgetter("step")


def rungs(settings: PrunerSettings, last_step: int | None, limit: int = 12) -> list[int]:
    """List the first steps at which a trial can be pruned. The last step is never one of them."""
    if settings.name == "none":
        return []
    end = min(last_step or math.inf, settings.max_steps or math.inf)
    return list(islice(takewhile(lambda step: step < end, _ladder(settings)), limit))


def _ladder(settings: PrunerSettings) -> Iterator[int]:
    if settings.grace < 1 or not 1 < settings.factor < math.inf:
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
    fit: int
    step: int  # within that fit
    progress: float | None


class Standing(NamedTuple):
    """Where a trial stands at a rung."""

    step: int  # the rung's
    steps: int  # to the next one
    ahead: int  # how many rivals are better
    field: int  # the rivals and itself
    verdict: Literal["go_on", "stop"]  # where it cannot be paused


class Rungs:
    """Judges a trial once at each rung, by its first score at or past that step.

    Its rivals are the other trials' scores at the same place: in the same fit, and at the same
    progress, or where that is not known, at the same step of that fit.
    """

    def __init__(self, settings: PrunerSettings, last_step: int | None = None) -> None:
        self._factor, self._prunes = settings.factor, settings.name != "none"
        self._last_step = last_step  # what the config suggests
        self._ladder = _ladder(settings)
        self._steps = [next(self._ladder)]

    def judge(self, record: SweepState, report: Reported) -> Literal["go_on", "stop"]:
        """Stop the report's trial if it is behind at a rung."""
        standing = self.standing(record, report)
        return standing.verdict if standing else "go_on"

    def standing(
        self, record: SweepState, report: Reported, among: Sequence[Trial] | None = None
    ) -> Standing | None:
        """Compare a report with its rivals, or those `among` some trials, if it is at a rung."""
        objective, own = record.objective, record.trials[report.trial].reports
        value = objective.value(report)
        if not self._prunes or value is None or self._is_last(record, report):
            return None
        earlier = own[: bisect_left(own, report.step, key=_STEP)]
        previous = next((r for r in reversed(earlier) if objective.value(r) is not None), None)
        if (rung := self._rung(report.step)) == self._rung(previous.step if previous else 0):
            return None
        start = bisect_left(earlier, report.fit, key=_FIT)
        before_fit = earlier[start - 1].step if start else 0
        place = _Place(report.fit, report.step - before_fit, report.progress)
        since = _Place(report.fit, 0, 0.0)
        if previous and previous.fit == report.fit:
            since = _Place(report.fit, previous.step - before_fit, previous.progress)
        others = (t for t in reversed(among or record.trials) if _is_rival(record, t, report.trial))
        standing = Standing(self._steps[rung - 1], self._steps[rung] - report.step, 0, 1, "go_on")
        if objective.constraints and is_hopeless(record, [*earlier, report]):
            return standing._replace(ahead=1, verdict="stop")
        if objective.others:
            mine = objective.losses(objective.values_at([*earlier, report], report.step, {}))
            found = (_losses_at(objective, trial, place, since) for trial in others)
            points = list(islice((each for each in found if None not in each), MOST_RIVALS))
            beaten = 0 if None in mine else sum(dominates(each, mine) for each in points)
            # With more objectives, fewer rivals are better on all of them.
            ahead = min(round(beaten * self._factor ** len(objective.others)), len(points))
            behind, field = ahead > len(points) / self._factor, len(points) + 1
        else:
            values = (_value_at(objective, trial, place, since) for trial in others)
            rivals = islice((v for v in values if v is not None), MOST_RIVALS)
            losses, loss = sorted(map(objective.loss, rivals)), objective.loss(value)
            behind = bool(losses) and loss > self._cut_off(losses)
            ahead, field = bisect_left(losses, loss), len(losses) + 1
        return standing._replace(ahead=ahead, field=field, verdict="stop" if behind else "go_on")

    def _cut_off(self, losses: list[float]) -> float:
        """Give the 1/factor quantile of sorted losses, interpolated."""
        position = (len(losses) - 1) / self._factor
        low, high = losses[math.floor(position)], losses[math.ceil(position)]
        return low + (high - low) * (position % 1)

    def _rung(self, step: int) -> int:
        while self._steps[-1] <= step:
            self._steps.append(next(self._ladder))
        return bisect_right(self._steps, step)

    def _is_last(self, record: SweepState, report: Reported) -> bool:
        if report.progress is not None:
            return report.progress >= 1 - _ROUNDING
        params = record.trials[report.trial].params
        lengths = (value for key, value in params.items() if is_length(key))
        return report.step in (self._last_step, record.longest, *lengths)


def _is_rival(record: SweepState, trial: Trial, number: int) -> bool:
    """Say whether a trial ran the same repeat as this one, and is known to meet the constraints."""
    if trial.number == number or trial.repeat != record.trials[number].repeat:
        return False
    return not record.objective.constraints or record.result(trial.point).feasible


def _losses_at(
    objective: Objective, trial: Trial, place: _Place, since: _Place
) -> list[float | None]:
    """Give a trial's loss of each objective at a place, or a further one's that came elsewhere."""
    values = {each.metric: _value_at(each, trial, place, since) for each in objective.each}
    if values[objective.metric] is not None and None in values.values():
        values = trial.values(objective) | {k: v for k, v in values.items() if v is not None}
    return objective.losses(values)


def _value_at(objective: Objective, trial: Trial, place: _Place, since: _Place) -> float | None:
    """Give a trial's score at a place, interpolated if it reported only on either side.

    One that was pruned or paused on the way there from `since` counts with its last score. Or else
    a trial that reports late would meet only the survivors.
    """
    reports = trial.reports
    if not reports:
        return None
    start, end = 0, len(reports)
    if place.fit or reports[-1].fit:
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
