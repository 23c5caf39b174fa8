"""Gives a point its further repeats only for as long as it may still win."""

from collections.abc import Iterator

from sweep.config.settings import PrunerSettings
from sweep.objective.repeats import Scores, chance_of_none, differences, scatter, spread
from sweep.objective.results import front, ranked
from sweep.record.state import Result, SweepState
from sweep.schedule.base import Repeat

LEAST_CHANCE = 0.1  # of beating the leader, with which a point goes on


class Racing:
    """Says which repeats may start. They double each time that a point has kept up."""

    def __init__(self, settings: PrunerSettings, record: SweepState) -> None:
        self._prunes, self._record = settings.name != "none", record
        self._due: list[Repeat] = []
        self._as_of: object = None

    def due(self, closing: bool) -> list[Repeat]:
        """List the repeats to start. `closing`: no new point will come to use the slots."""
        record = self._record
        now = len(record.trials), record.endings, len(record.dropped), closing
        if record.objective.repeats > 1 and now != self._as_of:
            self._due, self._as_of = self._find(closing), now
        return self._due

    def _find(self, closing: bool) -> list[Repeat]:
        record, repeats = self._record, self._record.objective.repeats
        due: list[Repeat] = []
        for point in filter(record.missing_repeats, record.points):
            missing, done = record.missing_repeats(point), len(record.result(point).by_repeat)
            # Some point must have them all before any can be judged.
            sure = not self._prunes or _is_spared(record, point) or not self._has_leader(point)
            allowed = repeats if sure or (closing and done) else 2 * done
            due += [Repeat(point, at) for at in missing[: max(allowed - repeats + len(missing), 0)]]
        return due

    def _has_leader(self, point: int) -> bool:
        """Say whether another point has, or is on its way to, all its repeats."""
        record = self._record
        return any(
            record.may_complete(other) and (other < point or not record.missing_repeats(other))
            for other in record.points
            if other != point
        )


def beaten(record: SweepState) -> list[int]:
    """List the points whose further repeats would be wasted."""
    objective, results = record.objective, record.results()
    leaders = front(objective, results) or ranked(objective, results)[:1]
    racing = [
        result
        for result in results
        if result.by_repeat
        and record.missing_repeats(result.trial.number)
        and not _is_spared(record, result.trial.number)
    ]
    return [
        result.trial.number
        for result in racing
        if _is_infeasible(record, result, results)
        or any(_is_behind(record, result, leader, results) for leader in leaders)
    ]


def _is_spared(record: SweepState, point: int) -> bool:
    return point in record.confirmed or record.trials[point].baseline


def _is_behind(record: SweepState, own: Result, leader: Result, results: list[Result]) -> bool:
    """Say whether a point is, on the shared repeats, all but sure to lose on every objective."""
    objective = record.objective
    for which in range(len(objective.metrics)):
        best = leader.scores(objective, which)
        if not (gaps := differences(own.scores(objective, which), best)):
            return False
        deviation = scatter(best, (r.scores(objective, which) for r in results if r is not leader))
        if deviation is None:
            return False
        level = objective.others and not deviation and not any(gaps)
        if not level and chance_of_none(gaps, deviation, objective.repeats) >= LEAST_CHANCE:
            return False
    return True


def _is_infeasible(record: SweepState, own: Result, results: list[Result]) -> bool:
    def excesses(result: Result, at: int) -> Scores:
        each, params = record.objective.constraints[at], result.trial.params
        found = {n: each.excess(params, values) for n, values in result.by_repeat.items()}
        return {n: excess for n, excess in found.items() if excess is not None}

    def chances() -> Iterator[float]:
        for at, excess in enumerate(own.excesses):
            if (excess or 0) > 0 and (gaps := list(excesses(own, at).values())):
                deviation = spread(list(excesses(each, at).values()) for each in results)
                if deviation is not None:
                    yield chance_of_none(gaps, deviation, record.objective.repeats)

    return any(chance < LEAST_CHANCE for chance in chances())
