"""`pruner=adaptive`: follows a model's plans, hedges against them, and finishes the best trial."""

import math

from sweep.config.settings import PrunerSettings
from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.schedule.base import Action, Continue, Decision, Pause, Start, State, Wait
from sweep.schedule.plan_requests import PlanRequests
from sweep.schedule.promotions import Promotions
from sweep.schedule.rungs import Rungs
from sweep.schedule.suggestions import AsyncSearcher
from sweep.search.plans import Plan, Question

_SLACK = 1.3  # times the seconds that the leader is expected to need


class AdaptiveScheduler:
    """Judges by limits that were worked out ahead, so that no report waits for the model.

    Where it has none, and for the hedge's share of the time, it acts as ASHA does.
    """

    def __init__(
        self,
        settings: PrunerSettings,
        planner: AsyncSearcher[Question, Plan],
        record: SweepState,
        last_step: int | None = None,
    ) -> None:
        self._promotions = Promotions(settings, last_step)
        self._plans = PlanRequests(planner, record, settings, last_step)
        self._offset = len(record.warm)  # of trial numbers in a plan
        self._rungs = Rungs(settings, last_step)
        self._strangers: set[int] = set()  # the trials whose points owe nothing to the model
        self._credit = 0.0  # seconds that are owed to the hedge
        self._since: dict[int, float] = {}  # when each trial's time was last counted

    def demand(self, state: State) -> int:
        wanted = len(state.waiting_as(paused=False)) + self._plans.starts_left
        plan = self._plans.latest()
        if wanted or not (state.waiting or (plan and plan.too_late)):
            return wanted
        if not (plan := self._plans.take(state)) or not self._plans.current:
            return 1
        return len(self._due(state, plan)) + self._plans.starts_left

    def next(self, state: State) -> Action:
        if unfinished := state.waiting_as(paused=False):
            return self._run(state, Continue(unfinished[0]))
        if not (plan := self._plans.take(state)):
            return Wait()
        leader, starts = self._leader_to_finish(state, plan), self._plans.starts_left
        if leader is not None and leader in state.waiting:
            return self._run(state, Continue(leader))
        if starts and plan.stranger and self._credit > 0:
            self._strangers.add(len(state.record.trials))
            return self._run(state, Start(plan.stranger))
        if due := self._due(state, plan):
            return self._run(state, Continue(due[0]))
        if not starts or plan.point is None:
            return Wait()
        self._plans.limits[len(state.record.trials)] = plan.point_limits
        if plan.hedge is None:
            self._strangers.add(len(state.record.trials))
        return self._run(state, Start(plan.point))

    def judge(self, state: State, report: Reported) -> Decision:
        number, record = report.trial, state.record
        plan = self._plans.latest()
        if plan and plan.hedge:
            seconds = state.now - self._since.get(number, state.now)
            self._credit += seconds * (plan.hedge - (number in self._strangers))
        self._since[number] = state.now
        if not (standing := self._promotions.standing(state, report)):
            return "go_on"
        limit = self._plans.limits.get(number, {}).get(standing.step)
        if number in self._strangers and plan and plan.hedge:
            among = [record.trials[n] for n in sorted(self._strangers)]
            own = self._rungs.standing(record, report, among)
            if own and own.verdict == "go_on":
                return "go_on"
        if limit is None:
            return self._promotions.judge(standing, closing=not self._plans.starts_left)
        if _loss(record, number, report) <= limit:
            return "go_on"
        if number != _leader(record, report):
            return Pause(standing.steps, "stop")
        urgent = plan and self._must_finish(state, plan, number)
        return "go_on" if urgent else Pause(standing.steps, "go_on")

    def least_promising(self, state: State) -> int:
        plan, paused = self._plans.latest(), state.waiting_as(paused=True)
        others = set(paused) - {_leader(state.record)}
        ranked = [
            number for number in self._numbers(plan.order if plan else []) if number in others
        ]
        return ranked[-1] if ranked else self._promotions.least_promising(state)

    def _due(self, state: State, plan: Plan) -> list[int]:
        """List the paused trials that are to go on before any new one starts."""
        if plan.hedge is None:  # the warm-up
            return [] if self._plans.starts_left else self._promotions.due(state, closing=True)
        due = [self._leader_to_finish(state, plan), *self._numbers(plan.order[: plan.worthy])]
        return [n for n in dict.fromkeys(due) if n is not None and n in state.waiting]

    def _leader_to_finish(self, state: State, plan: Plan) -> int | None:
        leader = _leader(state.record)
        return leader if leader is not None and self._must_finish(state, plan, leader) else None

    def _must_finish(self, state: State, plan: Plan, number: int) -> bool:
        """Say whether the budget is so near its end that this trial must finish now or never."""
        left, needed = self._plans.time_left(state), plan.seconds_left.get(number + self._offset, 0)
        return not self._plans.starts_left or (left is not None and left <= _SLACK * needed)

    def _run(self, state: State, action: Start | Continue) -> Action:
        number = action.trial if isinstance(action, Continue) else len(state.record.trials)
        self._since[number] = state.now
        return action

    def _numbers(self, positions: list[int]) -> list[int]:
        return [position - self._offset for position in positions]


def _leader(record: SweepState, report: Reported | None = None) -> int | None:
    """Name the winner, or an unfinished trial that has reported better, if only in `report`."""
    objective = record.objective
    best = objective.winner(trial for trial in record.trials if trial.finished)
    losses = {best.number: objective.loss(best.score or 0.0)} if best else {}
    if best and best.status != "completed" and objective.score == "last":
        losses = {}
    for trial in record.trials:
        if not trial.finished and (loss := _loss(record, trial.number, report)) < math.inf:
            losses[trial.number] = loss
    return min(losses, key=losses.__getitem__, default=None)


def _loss(record: SweepState, number: int, report: Reported | None) -> float:
    """Give a trial's best loss so far."""
    objective, reports = record.objective, record.trials[number].reports
    reports = [*reports, report] if report and report.trial == number else reports
    return min((objective.loss(value) for _, value in objective.curve(reports)), default=math.inf)
