"""Small policies that each add one rule to another."""

import math
from collections.abc import Iterator

from sweep.policy import keeping
from sweep.policy.base import (
    Change,
    Check,
    Continue,
    Decision,
    Drop,
    DropPoint,
    End,
    GoOn,
    Rerun,
    Start,
    Stop,
    View,
    Wait,
    Work,
    Wrapper,
)
from sweep.policy.health import CHECK
from sweep.policy.scouting import unlike
from sweep.record import budget
from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.search.base import Params


class UnfinishedFirst(Wrapper):
    """Continues the trials that lost their slot before anything else is started."""

    def demand(self, view: View) -> int:
        return len(self._unfinished(view)) + self.inner.demand(view)

    def next(self, view: View) -> Work:
        unfinished = self._unfinished(view)
        return Continue(unfinished[0]) if unfinished else self.inner.next(view)

    def _unfinished(self, view: View) -> list[int]:
        no_pruner = self.job.settings.pruner.name == "none"  # so none will take a paused one up
        return view.waiting_as(paused=False) + (view.waiting_as(paused=True) if no_pruner else [])


class AddedFirst(Wrapper):
    """Runs the points that the user has added before all others."""

    def next(self, view: View) -> Work:
        record = view.record
        added = (n for n in record.added if record.trials[n].status == "pending")
        number = next((n for n in added if n in view.waiting), None)
        return self.inner.next(view) if number is None else Continue(number)


class PauseLimit(Wrapper):
    """Gives up the least promising paused trials, until the rest may keep their checkpoints."""

    def review(self, view: View) -> Iterator[Change]:
        trials = view.record.trials
        while view.queued and (held := keeping.held_by_paused(trials[n] for n in view.waiting)):
            if held <= keeping.room_for_paused(view.record):
                break
            yield Drop(self.least_promising(view), "given_up")
        yield from self.inner.review(view)


class Exclusions(Wrapper):
    """Ends what is left to run of the points that a resume's new constraint forbids."""

    def review(self, view: View) -> Iterator[Change]:
        study, space = view.record.study, self.job.space
        for number in study.open_points() if space.constraints else ():
            if not space.allows(study.runs[number].params):
                waiting = [run for run in study.members[number] if run in view.waiting]
                yield from (Drop(run, "constraint") for run in waiting)
                if study.missing_repeats(number):
                    yield DropPoint(number, "constraint")
        yield from self.inner.review(view)


class OwnReports(Wrapper):
    """Lets the task's own reports, once it has shown any, overrule those of an integration."""

    _reviewed = False

    def judge(self, view: View, report: Reported) -> Decision:
        decision = self.inner.judge(view, report)
        return GoOn() if report.source and view.record.own_reports else decision

    def review(self, view: View) -> Iterator[Change]:
        if view.record.own_reports and not self._reviewed:
            wronged = list(filter(_was_pruned_by_an_integration, view.record.trials))
            self._reviewed = not any(trial.number in view.running for trial in wronged)
            yield from (Rerun(t.number) for t in wronged if t.number not in view.running)
        yield from self.inner.review(view)


def _was_pruned_by_an_integration(trial: Trial) -> bool:
    pruned = trial.status == "pruned" and trial.reason != "stopped"
    return pruned and bool(trial.reports and trial.reports[-1].source)


class Limits(Wrapper):
    """Ends a trial that diverges or reaches `pruner.max_steps`, and spares one that is ending."""

    def judge(self, view: View, report: Reported) -> Decision:
        objective = view.record.objective
        if cause := objective.divergence(report, view.record.trials[report.trial].reports):
            return Stop("nan", cause)
        decision = self.inner.judge(view, report)
        if report.last or objective.from_return:  # it is about to end, or is not yet scored
            return GoOn()
        if report.step >= (self.job.settings.pruner.max_steps or math.inf):
            return Stop("step_limit")
        return decision


class GoodEnough(Wrapper):
    """Names the target or the patience as the reason, where that has left no point to start."""

    def end(self, view: View) -> End:
        if budget.target_reached(view.record):
            return End("target")
        counted_out = len(view.record.study.members) >= view.record.driver.trials
        if budget.out_of_patience(view.record) and not counted_out:
            return End("patience")
        return self.inner.end(view)


class HealthChecks(Wrapper):
    """Starts nothing while the task may not work at all, and checks that after failures.

    Before the first failures end a sweep, a few points that are unlike theirs are tried.
    """

    _scouts = 0  # how many such points have been started
    _scout: tuple[int, Params | None] = -1, None  # the next, as of that many trials

    def demand(self, view: View) -> int:
        if view.health.halts(view.running):
            return int(self._unlike_the_failures(view) is not None)
        return 1 if self._reference(view) else self.inner.demand(view)

    def next(self, view: View) -> Work:
        if view.health.halts(view.running):
            params = self._unlike_the_failures(view)
            self._scouts += params is not None
            return Wait() if params is None else Start(params)
        trial = self._reference(view)
        return Check(trial.number) if trial else self.inner.next(view)

    def end(self, view: View) -> End:
        health = view.health
        if health.broken(view.running):
            return End("broken")
        worked = view.record.study.scored or (
            self.job.settings.sweep.unranked and view.record.completed
        )
        if health.hopeless or (health.failures and not worked):
            return End("hopeless")
        return self.inner.end(view)

    def _unlike_the_failures(self, view: View) -> Params | None:
        record, health = view.record, view.health
        if not (
            health.may_be_the_points and self._scouts < health.limit and self.points_left(view)
        ):
            return None
        if self._scout[0] != len(record.trials):
            tried = [each.params for each in record.trials] + [w.params for w in record.warm]
            self._scout = len(record.trials), unlike(self.job.space, tried)
        return self._scout[1]

    def _reference(self, view: View) -> Trial | None:
        if CHECK in view.running or not view.record.unchecked:
            return None
        at_the_end = not (view.running or self.inner.demand(view))
        return view.health.reference(view.running, at_the_end)
