"""`pruner=adaptive`: follows a model's plans, and spends part of the time on checking them."""

import math
from dataclasses import dataclass, field
from statistics import median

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
from sweep.policy.presumed_rungs import PresumedRungs
from sweep.policy.promotions import Promotions
from sweep.policy.rungs import FixedRungs, Standing
from sweep.policy.suggestions import AsyncSearcher
from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.search.plans import Plan, Question

# Shares of the time for audits. The larger holds while the first rung does not order the finished
# trials as their ends do, until so many audits have completed that this decides.
_AUDIT_SHARE, _AUDIT_SHARE_IN_DOUBT, _DECIDING_AUDITS = 0.1, 0.5, 2
_DEAREST_AUDIT = 1.5  # times the seconds of a usual whole trial
_SLACK = 1.3  # times the seconds that the leader is expected to need


@dataclass
class _Allowance:
    """The trials that run against the model's advice for one reason, and the time that they get."""

    trials: set[int] = field(default_factory=set)
    seconds: float = 0.0  # to spare


class Adaptive(Policy):
    """Judges by limits that were worked out ahead, so that no report waits for the model.

    Where it has none, it acts as ASHA does. The model may be wrong about where the good points
    are, so some points are random. It may be too strict, so some trials that it would cut are
    reprieved, for as long as ASHA passes them. Both may be wrong about who will catch up, so some
    are audited: they run to their end.
    """

    def __init__(
        self, job: Job, planner: AsyncSearcher[Question, Plan], record: SweepState
    ) -> None:
        settings, self._size = job.settings.pruner, job.space.size
        kind = PresumedRungs if settings.grace == "auto" else FixedRungs
        self._rungs = kind(settings, job.last_step_hint)
        self._promotions = Promotions(self._rungs, settings.factor)
        self._plans = PlanRequests(planner, record, job, self._rungs)
        self._random, self._reprieved, self._audits = _Allowance(), _Allowance(), _Allowance()
        self._since: dict[int, float] = {}  # when each trial's time was last counted

    def points_left(self, view: View) -> int:
        return 0 if self._plans.closed else super().points_left(view)

    def demand(self, view: View) -> int:
        wanted, plan = self.points_left(view), self._plans.latest()
        if wanted or not (view.waiting_as(paused=True) or (plan and plan.too_late)):
            return wanted * view.record.objective.repeats
        if not (plan := self._take(view)) or not self._plans.current:
            return 1
        return len(self._due(view, plan)) + self.points_left(view)

    def next(self, view: View) -> Work:
        if not (plan := self._take(view)):
            return Wait()
        leader, starts = self._leader_to_finish(view, plan), self.points_left(view)
        number = len(view.record.trials)
        if leader is not None and leader in view.waiting:
            return self._run(view, Continue(leader))
        if starts and plan.random_point and self._random.seconds > 0:
            self._random.trials.add(number)
            self._plans.limits[number] = plan.random_limits
            return self._run(view, Start(plan.random_point))
        if due := self._due(view, plan):
            return self._run(view, Continue(due[0]))
        if not starts or plan.point is None:
            return Wait()
        self._plans.limits[number] = plan.point_limits
        return self._run(view, Start(plan.point))

    def judge(self, view: View, report: Reported) -> Decision:
        number, record, plan = report.trial, view.record, self._plans.latest()
        self._count_time(view, number, plan)
        if number in self._audits.trials:
            return GoOn()
        if not (standing := self._promotions.standing(view, report)) or standing.spared:
            return GoOn()
        if standing.verdict == Stop("constraint"):
            return standing.verdict
        limits = self._plans.limits.get(number, {})
        # The model may have taken the trial for longer or shorter, and its rungs for other steps.
        limit = limits.get(max((step for step in limits if step <= report.step), default=0))
        if limit is not None and _loss(record, number, report) <= limit:
            return GoOn()
        passes = standing.verdict == GoOn()
        if limit is not None and passes and self._reprieve(number):
            return GoOn()
        if (limit is not None or not passes) and self._audit(view, number, standing):
            return GoOn()
        if limit is None:
            return self._promotions.judge(standing, closing=not self.points_left(view))
        if number != _leader(record, report):
            return Pause(standing.steps, Stop())
        urgent = plan and self._must_finish(view, plan, number)
        return GoOn() if urgent else Pause(standing.steps, GoOn())

    def end(self, view: View) -> End:
        if not super().points_left(view):
            return End("budget")
        # It starts no trial that could not reach a score in time.
        timed, started = view.record.driver.max_time, len(view.record.study.members)
        return End("time" if timed and started != self._size else "space")

    def least_promising(self, view: View) -> int:
        plan, paused = self._plans.latest(), view.waiting_as(paused=True)
        others = set(paused) - {_leader(view.record)}
        ranked = [number for number in (plan.order if plan else []) if number in others]
        return ranked[-1] if ranked else self._promotions.least_promising(view)

    def _take(self, view: View) -> Plan | None:
        self._presume(view)
        return self._plans.take(view)

    def _presume(self, view: View) -> PresumedRungs | None:
        """Give the rungs if they presume: while the time runs out faster than the points do."""
        rungs, record = self._rungs, view.record
        if not isinstance(rungs, PresumedRungs):
            return None
        left, limit = self._plans.time_left(view), record.driver.max_time or math.inf
        points = min(record.driver.trials, self._size or math.inf)
        used = max(len(record.study.members) - len(view.running), 0)
        rungs.presumes = left is not None and 1 - left / limit > used / points
        if not rungs.audited:
            statuses = [record.trials[number].status for number in self._audits.trials]
            rungs.audited = statuses.count("completed") >= _DECIDING_AUDITS
        return rungs if rungs.presumes else None

    def _count_time(self, view: View, number: int, plan: Plan | None) -> None:
        seconds, self._since[number] = view.now - self._since.get(number, view.now), view.now
        if plan and plan.hedge:
            for each in self._random, self._reprieved:
                each.seconds += seconds * (plan.hedge - (number in each.trials))
        if (rungs := self._presume(view)) and view.record.completed:
            settled = rungs.audited or rungs.evidence(view.record, rungs.shares[0]).is_earned
            self._audits.seconds += seconds * (_AUDIT_SHARE if settled else _AUDIT_SHARE_IN_DOUBT)

    def _reprieve(self, number: int) -> bool:
        """Leave a trial to ASHA from here on, if there is time for that."""
        if self._reprieved.seconds > 0:
            self._reprieved.trials.add(number)
            self._random.trials.discard(number)
        return number in self._reprieved.trials

    def _audit(self, view: View, number: int, standing: Standing) -> bool:
        """Audit a trial if that is due, cheap, and early enough to act on what it shows."""
        due = self._audits.seconds > 0 and view.record.completed
        if not (due and standing.share and self._presume(view)):
            return False
        trials = view.record.trials
        cost = trials[number].running_seconds(until=view.now) * (1 / standing.share - 1)
        usual = median(trials[n].running_seconds(view.now) for n in view.record.completed[-30:])
        if cost > min(_DEAREST_AUDIT * usual, (self._plans.time_left(view) or 0) / 2):
            return False
        self._audits.trials.add(number)
        self._audits.seconds -= cost
        return True

    def _due(self, view: View, plan: Plan) -> list[int]:
        """List the paused trials that are to go on before any new one starts."""
        if plan.hedge is None:  # the warm-up
            return [] if self.points_left(view) else self._promotions.due(view, closing=True)
        due = [self._leader_to_finish(view, plan), *plan.order[: plan.worthy]]
        return [n for n in dict.fromkeys(due) if n is not None and n in view.waiting]

    def _leader_to_finish(self, view: View, plan: Plan) -> int | None:
        leader = _leader(view.record)
        return leader if leader is not None and self._must_finish(view, plan, leader) else None

    def _must_finish(self, view: View, plan: Plan, number: int) -> bool:
        """Say whether the budget is so near its end that this trial must finish now or never."""
        left, needed = self._plans.time_left(view), plan.seconds_left.get(number, 0)
        return not self.points_left(view) or (left is not None and left <= _SLACK * needed)

    def _run(self, view: View, action: Start | Continue) -> Work:
        number = action.trial if isinstance(action, Continue) else len(view.record.trials)
        self._since[number] = view.now
        return action


def _leader(record: SweepState, report: Reported | None = None) -> int | None:
    """Name the winner, or an unfinished trial that has reported better, if only in `report`."""
    study = record.study
    best = next(study.closed(study.ranked()), None)
    losses = {best.number: best.losses[0] or 0.0} if best and not best.trial.behind else {}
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
