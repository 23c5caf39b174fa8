"""Keeps the planner informed of the sweep, and asks it for a plan when a slot needs one."""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

from sweep.config.job import Job
from sweep.policy.base import View
from sweep.policy.history import History, observe
from sweep.policy.rungs import Rungs
from sweep.policy.suggestions import AsyncSearcher
from sweep.record.state import SweepState, Trial
from sweep.search.base import Observation
from sweep.search.plans import Limits, Plan, Question


class PlanRequests:
    """Asks one question at a time, and only if the sweep has changed since the last."""

    def __init__(
        self,
        planner: AsyncSearcher[Question, Plan],
        record: SweepState,
        job: Job,
        rungs: Rungs,
    ) -> None:
        self._planner, self._record, self._settings = planner, record, job.settings.pruner
        self._last_step, self._rungs = job.last_step_hint, rungs
        self._history = History(record, partial(_describe, rungs))
        self._plan: Plan | None = None
        self.limits: dict[int, Limits] = {}  # by trial, from the last plan that had them
        self._version = 0  # rises with each change that a plan should know of
        self._shape: object = None
        self._asked: int | None = None  # the version that the planner is working on
        self._answered = -1  # the version that the plan knows
        self._needed: int | None = None  # the version at which a slot began to wait

    @property
    def closed(self) -> bool:
        """Whether the plan has no more points: the space is used up, or the time too short."""
        return self._plan is not None and (self._plan.point is None or self._plan.too_late)

    @property
    def current(self) -> bool:
        return self._answered == self._version

    def time_left(self, view: View) -> float | None:
        record, limit = self._record, self._record.driver.max_time
        return None if limit is None else limit - record.time_used - view.now + record.updated

    def take(self, view: View) -> Plan | None:
        """Give a plan that knows all that came before the first of these calls, once it is there.

        To wait for one that is wholly up to date could take for ever, with many slots.
        """
        shape = len(self._record.trials), self._record.endings, tuple(view.waiting)
        if shape != self._shape:
            self._shape, self._version = shape, self._version + 1
        if self._needed is None:
            self._needed = self._version
        self.latest()
        if self._asked is None and self._answered < self._needed:
            self._ask(view)
        if self.latest() is None or self._answered < self._needed:
            return None
        self._needed = None
        return self._plan

    def latest(self) -> Plan | None:
        """Give the last plan that has come, without asking for another."""
        if self._asked is not None and (plan := self._planner.answer()):
            self._plan, self._answered, self._asked = self._by_number(plan), self._asked, None
            self.limits |= self._plan.limits
        return self._plan

    def _by_number(self, plan: Plan) -> Plan:
        """Name a plan's trials by their numbers, in place of their positions in the history."""
        number = self._history.number
        return replace(
            plan,
            order=list(map(number, plan.order)),
            limits={number(at): each for at, each in plan.limits.items()},
            seconds_left={number(at): each for at, each in plan.seconds_left.items()},
        )

    def _ask(self, view: View) -> None:
        record = self._record
        changes, length = self._history.changes(), self._length()
        left, driver, repeats = self.time_left(view), record.driver, record.objective.repeats
        share = 1 - len(record.study.members) / driver.trials
        if left is not None and driver.max_time:
            share = min(share, left / driver.max_time)
        question = Question(
            changes,
            list(map(self._history.position, view.waiting_as(paused=True))),
            self._rungs.places(record),
            length,
            view.restart,
            left,
            max(share, 0.0),
            record.objective.rule == "best" and repeats == 1 and not record.most_fits,
            1 + math.ceil((repeats - 1) / max(view.slots, 1)),
        )
        self._planner.ask(question)
        self._history.note_sent(changes)
        self._asked = self._version

    def _length(self) -> float:
        """Guess how many steps a trial takes. Until one has ended, there is always another rung."""
        record, cap = self._record, self._settings.max_steps or math.inf
        whole = [t.reports[-1].step for t in record.trials if t.status == "completed" and t.reports]
        if whole:
            return min(median(whole), cap)
        furthest = max(
            (trial.reports[-1].step for trial in record.trials if trial.reports), default=1
        )
        if self._last_step and furthest <= self._last_step:
            return min(self._last_step, cap)
        return cap if cap < math.inf else furthest * self._settings.factor


def _describe(rungs: Rungs, record: SweepState, trial: Trial) -> Observation:
    """Add a trial's planned length, and its seconds without those of its starts."""
    seen = observe(record, trial)
    if not seen.steps:
        return seen
    last, starts = trial.reports[-1], [attempt.started for attempt in trial.attempts]
    gaps = [
        after.time - before.time
        for before, after in pairwise(trial.reports)
        if bisect_left(starts, before.time) == bisect_left(starts, after.time)
    ]
    seconds = median(gaps) * seen.steps[-1] if gaps else None
    if not gaps and trial.status == "completed":
        seconds = trial.running_seconds(until=last.time)
    length: float | None = None
    if trial.status == "completed" and record.objective.repeats > 1:
        length = seen.steps[-1]  # which tells that its first run is over
    elif last.progress and not record.most_fits:
        cap = record.driver.pruner.get("max_steps") or math.inf
        length = min(round(last.step / last.progress), cap)
    elif swept := rungs.length(record, trial):
        over = trial.status == "completed"
        length = seen.steps[-1] if over else max(round(swept), seen.steps[-1] + 1)
    return replace(seen, seconds=seconds, length=length)
