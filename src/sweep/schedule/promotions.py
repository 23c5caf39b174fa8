"""Promoting ASHA: a trial waits at a rung until it is among the best 1/factor there."""

import math

from sweep.config.settings import PrunerSettings
from sweep.record.events import Reported
from sweep.schedule.base import Decision, Pause, State
from sweep.schedule.rungs import Rungs, Standing


class Promotions:
    def __init__(self, settings: PrunerSettings, last_step: int | None) -> None:
        self._rungs, self._factor = Rungs(settings, last_step), settings.factor
        self._known: dict[int, Standing | None] = {}  # until the next report at a rung

    def standing(self, state: State, report: Reported) -> Standing | None:
        """Compare a new report with its rivals, if it is at a rung."""
        if standing := self._rungs.standing(state.record, report):
            self._known = {}
        return standing

    def judge(self, standing: Standing, closing: bool) -> Decision:
        """Let a trial go on, or pause it. `closing`: no new trial will come to enlarge a rung."""
        return (
            "go_on" if self._passes(standing, closing) else Pause(standing.steps, standing.verdict)
        )

    def due(self, state: State, closing: bool) -> list[int]:
        """List the paused trials that have earned their next rung, the furthest first."""
        paused = self._paused(state)
        due = [n for n, standing in paused.items() if self._passes(standing, closing)]
        return sorted(due, key=lambda n: (-paused[n].step, paused[n].ahead, n))

    def least_promising(self, state: State) -> int:
        """Name the paused trial that is furthest from passing its rung."""
        paused = self._paused(state)
        return max(paused, key=lambda n: (paused[n].ahead / paused[n].field, -paused[n].step, n))

    def _passes(self, standing: Standing, closing: bool) -> bool:
        return standing.ahead < max(math.floor(standing.field / self._factor), closing)

    def _paused(self, state: State) -> dict[int, Standing]:
        paused = state.waiting_as(paused=True)
        for number in set(paused) - self._known.keys():
            report = state.record.trials[number].reports[-1]
            self._known[number] = self._rungs.standing(state.record, report)
        # One that is at no rung, since the rungs have changed, goes on to the next.
        return {n: self._known[n] or Standing(0, 1, -1, 1, "go_on") for n in paused}
