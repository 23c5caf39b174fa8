"""Asynchronous successive halving: at each rung, only the best 1/factor of the trials go on."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from sweep.config.settings import PrunerSettings
from sweep.errors import UsageError
from sweep.objective import Objective
from sweep.record.events import Reported
from sweep.schedule.base import Decision


def rungs(settings: PrunerSettings, last_step: int | None, limit: int = 12) -> list[int]:
    """List the first steps at which a trial can be pruned. The last step is never one of them."""
    if settings.name != "asha":
        return []
    end = min(last_step or math.inf, settings.max_steps or math.inf)
    return list(islice(takewhile(lambda step: step < end, _ladder(settings)), limit))


def _ladder(settings: PrunerSettings) -> Iterator[int]:
    if settings.grace < 1 or not 1 < settings.factor < math.inf:
        raise UsageError("ASHA needs pruner.grace of at least 1 and pruner.factor above 1.")
    step, power = settings.grace, 0
    while True:
        yield step
        # A factor near 1 has many powers between two whole steps: jump over them.
        power = max(power, int(math.log(step / settings.grace, settings.factor)))
        previous = step
        while step <= previous:
            step = math.ceil(settings.grace * settings.factor**power - 1e-9)
            power += 1


class _Entry(NamedTuple):
    step: int
    rung: int
    loss: float


class Rungs:
    """Judges a trial once at each rung, by its first report at or past that step."""

    def __init__(self, settings: PrunerSettings) -> None:
        self._factor, self._prunes = settings.factor, settings.name == "asha"
        self._ladder = _ladder(settings)
        self._steps = [next(self._ladder)]
        self._losses: defaultdict[int, list[float]] = defaultdict(list)  # by rung, sorted
        self._entries: defaultdict[int, list[_Entry]] = defaultdict(list)  # by trial

    def judge(self, objective: Objective, report: Reported) -> Decision:
        """Record the report, and stop its trial if that is behind at a rung."""
        if (score := objective.value(report)) is not None:
            self.record(report.trial, report.step, objective.loss(score))
        return "stop" if self.should_stop(report.trial, report.step) else "go_on"

    def record(self, trial: int, step: int, loss: float) -> None:
        """Note a step. It replaces what the trial reported at this step or later."""
        entries = self._entries[trial]
        if entries and entries[-1].step >= step:
            self._drop(entries, step)
        while self._steps[-1] < step:
            self._steps.append(next(self._ladder))
        rung = bisect_right(self._steps, step) - 1
        if rung > (entries[-1].rung if entries else -1) and math.isfinite(loss):
            entries.append(_Entry(step, rung, loss))
            insort(self._losses[rung], loss)

    def should_stop(self, trial: int, step: int) -> bool:
        """Say whether the trial ends at this step, which has just been recorded."""
        entries = self._entries.get(trial)
        if not self._prunes or not entries or entries[-1].step != step:
            return False
        _, rung, loss = entries[-1]
        losses = self._losses[rung]
        if len(losses) == 1:
            return False
        # The cut-off is the 1/factor quantile of the other trials, interpolated.
        own = bisect_left(losses, loss)
        position = (len(losses) - 2) / self._factor
        low, high = (losses[i + (i >= own)] for i in (math.floor(position), math.ceil(position)))
        return loss > low + (high - low) * (position % 1)

    def _drop(self, entries: list[_Entry], step: int) -> None:
        while entries and entries[-1].step >= step:
            _, rung, loss = entries.pop()
            del self._losses[rung][bisect_left(self._losses[rung], loss)]
