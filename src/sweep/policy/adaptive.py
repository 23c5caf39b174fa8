"""`pruner=adaptive`: follows a model's plans, hedges against them, and finishes the best trial."""

import math

from sweep.config.job import Job
from sweep.policy.base import (
    Continue,
    Decision,
    End,
    GoOn,
    Pause,
    Policy,
    Start,
    Stop,
    View,
    Wait,
    Work,
)
from sweep.policy.plan_requests import PlanRequests
from sweep.policy.promotions import Promotions, rungs_for
from sweep.policy.suggestions import AsyncSearcher
from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.search.plans import Plan, Question

_SLACK = 1.3  # times the seconds that the leader is expected to need


class Adaptive(Policy):
    """Judges by limits that were worked out ahead, so that no report waits for the model.

    Where it has none, and for the hedge's share of the time, it acts as ASHA does.
    """

    def __init__(
        self, job: Job, planner: AsyncSearcher[Question, Plan], record: SweepState
    ) -> None:
        self._rungs, self._size = rungs_for(job), job.space.size
        self._promotions = Promotions(self._rungs, job.settings.pruner.factor)
        self._plans = PlanRequests(planner, record, job, self._rungs)
        self._offset = len(record.warm)  # of trial numbers in a plan
        self._random_trials: set[int] = set()  # the trials whose points owe nothing to the model
        self._credit = 0.0  # seconds that are owed to the hedge
        self._since: dict[int, float] = {}  # when each trial's time was last counted

    def demand(self, view: View) -> int:
        wanted = len(view.waiting_as(paused=False)) + self._plans.starts_left
        plan = self._plans.latest()
        if wanted or not (view.waiting or (plan and plan.too_late)):
            return wanted
        if not (plan := self._plans.take(view)) or not self._plans.current:
            return 1
        return len(self._due(view, plan)) + self._plans.starts_left

    def next(self, view: View) -> Work:
        if unfinished := view.waiting_as(paused=False):
            return self._run(view, Continue(unfinished[0]))
        if not (plan := self._plans.take(view)):
            return Wait()
        leader, starts = self._leader_to_finish(view, plan), self._plans.starts_left
        if leader is not None and leader in view.waiting:
            return self._run(view, Continue(leader))
        if starts and plan.random_point and self._credit > 0:
            self._random_trials.add(len(view.record.trials))
            return self._run(view, Start(plan.random_point))
        if due := self._due(view, plan):
            return self._run(view, Continue(due[0]))
        if not starts or plan.point is None:
            return Wait()
        self._plans.limits[len(view.record.trials)] = plan.point_limits
        if plan.hedge is None:
            self._random_trials.add(len(view.record.trials))
        return self._run(view, Start(plan.point))

    def judge(self, view: View, report: Reported) -> Decision:
        number, record = report.trial, view.record
        plan = self._plans.latest()
        if plan and plan.hedge:
            seconds = view.now - self._since.get(number, view.now)
            self._credit += seconds * (plan.hedge - (number in self._random_trials))
        self._since[number] = view.now
        if not (standing := self._promotions.standing(view, report)):
            return GoOn()
        limit = self._plans.limits.get(number, {}).get(standing.step)
        if number in self._random_trials and plan and plan.hedge:
            among = [record.trials[n] for n in sorted(self._random_trials)]
            own = self._rungs.standing(record, report, among)
            if own and own.verdict == GoOn():
                return GoOn()
        if limit is None:
            return self._promotions.judge(standing, closing=not self._plans.starts_left)
        if _loss(record, number, report) <= limit:
            return GoOn()
        if number != _leader(record, report):
            return Pause(standing.steps, Stop())
        urgent = plan and self._must_finish(view, plan, number)
        return GoOn() if urgent else Pause(standing.steps, GoOn())

    def end(self, view: View) -> End:
        started = len(view.record.trials)
        if started >= view.record.driver.trials:
            return End("budget")
        # It starts no trial that could not finish in time.
        return End("time" if view.record.driver.max_time and started != self._size else "space")

    def least_promising(self, view: View) -> int:
        plan, paused = self._plans.latest(), view.waiting_as(paused=True)
        others = set(paused) - {_leader(view.record)}
        ranked = [
            number for number in self._numbers(plan.order if plan else []) if number in others
        ]
        return ranked[-1] if ranked else self._promotions.least_promising(view)

    def _due(self, view: View, plan: Plan) -> list[int]:
        """List the paused trials that are to go on before any new one starts."""
        if plan.hedge is None:  # the warm-up
            return [] if self._plans.starts_left else self._promotions.due(view, closing=True)
        due = [self._leader_to_finish(view, plan), *self._numbers(plan.order[: plan.worthy])]
        return [n for n in dict.fromkeys(due) if n is not None and n in view.waiting]

    def _leader_to_finish(self, view: View, plan: Plan) -> int | None:
        leader = _leader(view.record)
        return leader if leader is not None and self._must_finish(view, plan, leader) else None

    def _must_finish(self, view: View, plan: Plan, number: int) -> bool:
        """Say whether the budget is so near its end that this trial must finish now or never."""
        left, needed = self._plans.time_left(view), plan.seconds_left.get(number + self._offset, 0)
        return not self._plans.starts_left or (left is not None and left <= _SLACK * needed)

    def _run(self, view: View, action: Start | Continue) -> Work:
        number = action.trial if isinstance(action, Continue) else len(view.record.trials)
        self._since[number] = view.now
        return action

    def _numbers(self, positions: list[int]) -> list[int]:
        return [position - self._offset for position in positions]


def _leader(record: SweepState, report: Reported | None = None) -> int | None:
    """Name the winner, or an unfinished trial that has reported better, if only in `report`."""
    objective = record.objective
    study = record.study
    best = next((point.trial for point in study.closed(study.ranked())), None)
    losses = {best.number: objective.loss(best.score or 0.0)} if best and not best.behind else {}
    for number in study.open_points():
        if (loss := _loss(record, number, report)) < math.inf:
            losses[number] = loss
    return min(losses, key=losses.__getitem__, default=None)


def _loss(record: SweepState, number: int, report: Reported | None) -> float:
    """Give a trial's best loss so far."""
    objective, best = record.objective, record.trials[number].curve.best()
    values = (
        best.value if best else None,
        objective.value(report) if report and report.trial == number else None,
    )
    return min((objective.loss(v) for v in values if v is not None), default=math.inf)
