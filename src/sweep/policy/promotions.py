"""Promoting ASHA: a trial waits at a rung until it is among the best 1/factor there."""

import math

from sweep.config.job import Job
from sweep.policy.base import Decision, GoOn, Pause, View
from sweep.policy.earned_rungs import EarnedRungs
from sweep.policy.rungs import FixedRungs, Rungs, Standing
from sweep.record.events import Reported


def rungs_for(job: Job) -> Rungs:
    settings = job.settings.pruner
    if settings.grace == "auto":
        return EarnedRungs(settings)
    return FixedRungs(settings, job.last_step_hint)


class Promotions:
    def __init__(self, rungs: Rungs, factor: float) -> None:
        self._rungs, self._factor = rungs, factor
        self._known: dict[int, Standing | None] = {}  # until the next report at a rung

    def standing(self, view: View, report: Reported) -> Standing | None:
        """Compare a new report with its rivals, if it is at a rung."""
        if standing := self._rungs.standing(view.record, report):
            self._known = {}
        return standing

    def judge(self, standing: Standing, closing: bool) -> Decision:
        """Let a trial go on, or pause it. `closing`: no new trial will come to enlarge a rung."""
        return (
            GoOn() if self._passes(standing, closing) else Pause(standing.steps, standing.verdict)
        )

    def due(self, view: View, closing: bool) -> list[int]:
        """List the paused trials that have earned their next rung, the furthest first."""
        paused = self._paused(view)
        due = [n for n, standing in paused.items() if self._passes(standing, closing)]
        return sorted(due, key=lambda n: (-paused[n].step, paused[n].ahead, n))

    def least_promising(self, view: View) -> int:
        """Name the paused trial that is furthest from passing its rung."""
        paused = self._paused(view)
        return max(paused, key=lambda n: (paused[n].ahead / paused[n].field, -paused[n].step, n))

    def _passes(self, standing: Standing, closing: bool) -> bool:
        return standing.ahead < max(math.floor(standing.field / self._factor), closing)

    def _paused(self, view: View) -> dict[int, Standing]:
        paused = view.waiting_as(paused=True)
        for number in set(paused) - self._known.keys():
            report = view.record.trials[number].reports[-1]
            self._known[number] = self._rungs.standing(view.record, report)
        # One that is at no rung, since the rungs have changed, goes on to the next.
        return {n: self._known[n] or Standing(0, 1, -1, 1, GoOn()) for n in paused}
