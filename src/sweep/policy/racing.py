"""Gives a point its further repeats only for as long as it may still win."""

from collections.abc import Iterator
from itertools import islice

from sweep.config.job import Job
from sweep.policy.base import (
    Change,
    Decision,
    DropPoint,
    GoOn,
    Policy,
    Rerun,
    Start,
    Stop,
    View,
    Work,
    Wrapper,
)
from sweep.policy.earned_rungs import FEWEST_FINISHED
from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.study.point import Point
from sweep.study.statistics import chance_to_catch_up, differences, scatter, spread
from sweep.study.study import Study

LEAST_CHANCE = 0.1  # of beating the leader, with which a point goes on
_NEWEST, _LEADING = 50, 12  # the points that show how much repeats scatter


class Racing(Wrapper):
    """A point's repeats double each time that it has kept up. Under `pruner=none` all run."""

    def __init__(self, inner: Policy, job: Job) -> None:
        super().__init__(inner, job)
        pruner = job.settings.pruner
        self._races = pruner.name != "none"
        self._whole_first = (
            FEWEST_FINISHED if (pruner.name, pruner.grace) == ("asha", "auto") else 1
        )
        self._due: list[Start] = []
        self._as_of: object = None
        self._stopped: set[int] = set()  # repeats that this run has stopped for another's end

    def demand(self, view: View) -> int:
        return len(self._repeats(view)) + self.inner.demand(view)

    def next(self, view: View) -> Work:
        repeats = self._repeats(view)
        return repeats[0] if repeats else self.inner.next(view)

    def judge(self, view: View, report: Reported) -> Decision:
        study, trial = view.record.study, view.record.trials[report.trial]
        further = trial.first is not None or trial.point in study.confirmed
        if not further:
            return self.inner.judge(view, report)
        if study.may_complete(trial.point):
            return GoOn()
        self._stopped.add(trial.number)
        return Stop("race")

    def review(self, view: View) -> Iterator[Change]:
        study = view.record.study
        yield from map(Rerun, self._wanted_again(view))
        if study.objective.repeats > 1 and self._races:
            yield from [DropPoint(point, "race") for point in self._beaten(study)]
        yield from self.inner.review(view)

    def _wanted_again(self, view: View) -> list[int]:
        """List the stopped repeats whose failed sibling has turned out to keep its score."""
        record = view.record
        if not record.completed:  # only the first whole trial has such news for them
            return []
        left = [record.trials[n] for n in sorted(self._stopped) if n not in view.running]
        self._stopped -= {run.number for run in left}
        study = record.study
        return [r.number for r in left if r.reason == "race" and study.lacks_only_stopped(r.point)]

    def _repeats(self, view: View) -> list[Start]:
        """List the repeats to start."""
        record, closing = view.record, not self.points_left(view)
        now = len(record.trials), record.endings, len(record.study.dropped), closing
        if record.objective.repeats > 1 and now != self._as_of:
            self._due, self._as_of = list(self._find(record.study, closing)), now
        return self._due

    def _find(self, study: Study[Trial], closing: bool) -> Iterator[Start]:
        """`closing`: no new point will come to use the slots."""
        repeats = study.objective.repeats
        for point in filter(study.missing_repeats, study.open_points()):
            missing, done = study.missing_repeats(point), len(study.point(point).by_repeat)
            # Some points must have them all before any can be judged.
            sure = (
                not self._races or _is_spared(study, point) or not self._has_leaders(study, point)
            )
            allowed = repeats if sure or (closing and done) else 2 * done
            for repeat in missing[: max(allowed - repeats + len(missing), 0)]:
                yield Start(study.runs[point].params, repeat, point)

    def _has_leaders(self, study: Study[Trial], point: int) -> bool:
        """Say whether enough other points have, or are on their way to, all their repeats."""
        leaders = (
            other
            for other in study.members
            if other != point and study.may_complete(other)
            if other < point or not study.missing_repeats(other)
        )
        return len(list(islice(leaders, self._whole_first))) == self._whole_first

    def _beaten(self, study: Study[Trial]) -> Iterator[int]:
        """List the points whose further repeats would be wasted."""
        waiting = (n for n in study.open_points() if study.missing_repeats(n))
        racing = [
            p for n in waiting if not _is_spared(study, n) and (p := study.point(n)).by_repeat
        ]
        if not racing:
            return
        top = list(islice(study.ranked(), _LEADING))
        newest = map(study.point, islice(reversed(study.members), _NEWEST))
        sample = list(dict.fromkeys([*top, *newest]))
        if self._whole_first > max(sum(point.whole for point in sample), 1):
            return
        leaders = study.front_points() or top[:1]
        for point in racing:
            if _is_infeasible(point, sample) or any(_is_behind(point, p, sample) for p in leaders):
                yield point.number


def _is_spared(study: Study[Trial], point: int) -> bool:
    return point in study.confirmed or study.runs[point].baseline


def _is_behind(own: Point[Trial], leader: Point[Trial], sample: list[Point[Trial]]) -> bool:
    """Say whether a point is, on the shared repeats, all but sure to lose on every objective."""
    objective = own.trial.objective
    for which in range(len(objective.metrics)):
        best = leader.scores(which)
        if not (gaps := differences(own.scores(which), best)):
            return False
        others = (p.scores(which) for p in sample if p is not leader and len(p.by_repeat) > 1)
        if (deviation := scatter(best, others)) is None:
            return False
        level = objective.others and not deviation and not any(gaps)
        if not level and chance_to_catch_up(gaps, deviation, objective.repeats) >= LEAST_CHANCE:
            return False
    return True


def _is_infeasible(own: Point[Trial], sample: list[Point[Trial]]) -> bool:
    objective = own.trial.objective

    def excesses(point: Point[Trial], at: int) -> list[float]:
        each, params = objective.constraints[at], point.trial.params
        found = (each.excess(params, values) for values in point.by_repeat.values())
        return [excess for excess in found if excess is not None]

    def chances() -> Iterator[float]:
        for at, excess in enumerate(own.excesses):
            if (excess or 0) > 0 and (gaps := excesses(own, at)):
                deviation = spread(excesses(each, at) for each in sample)
                if deviation is not None:
                    yield chance_to_catch_up(gaps, deviation, objective.repeats)

    return any(chance < LEAST_CHANCE for chance in chances())
