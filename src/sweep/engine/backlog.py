"""Holds the work that the policy has chosen, until a slot of its size is there."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sweep.engine.decisions import Decisions
from sweep.engine.endings import Endings
from sweep.engine.planning import Planning
from sweep.errors import UsageError
from sweep.placement.backfill import Waiting
from sweep.placement.model import Shape
from sweep.policy.base import Check
from sweep.record.state import SweepState
from sweep.trial.messages import PROBE, Outcome


@dataclass(eq=False, kw_only=True)
class Chosen(Waiting):
    trial: int
    check: bool = False


class Backlog:
    def __init__(
        self,
        chosen: dict[int, Chosen],
        state: SweepState,
        decisions: Decisions,
        planning: Planning,
        endings: Endings,
        clock: Callable[[], float],
    ) -> None:
        """`chosen` is by the key of the attempt to come. To the policy, that work is running."""
        self._chosen, self._state, self._decisions = chosen, state, decisions
        self._planning, self._endings, self._clock = planning, endings, clock
        self._asked = math.inf  # when the policy first had no work, of late

    @property
    def unanswered_for(self) -> float:
        return self._clock() - self._asked

    @property
    def queue(self) -> list[Chosen]:
        """The work in its order. A check comes first, and a trial that was stopped not at all."""
        for key, each in list(self._chosen.items()):
            if not each.check and self._state.trials[each.trial].finished:
                del self._chosen[key]
        return sorted(self._chosen.values(), key=lambda each: not each.check)

    def choose(self) -> bool:
        """Ask the policy for more work, and say whether it had any."""
        if not (work := self._decisions.take()):
            self._asked = min(self._asked, self._clock())
            return False
        self._asked = math.inf
        trial = self._state.trials[work.trial] if isinstance(work, Check) else work
        try:
            shape = self._planning.shape_of(trial)
        except UsageError as error:
            if isinstance(work, Check):  # its point is from before a resume, and any size will do
                shape = self._planning.plan.shape
            else:
                self._endings.fail(trial, "error", Outcome("misconfigured", str(error)))
                self._decisions.take_back(trial)
                return True
        if isinstance(work, Check):
            self._chosen[PROBE] = Chosen(shape, math.inf, trial=trial.number, check=True)
        else:
            self._chosen[trial.number] = Chosen(shape, trial=trial.number)
        return True

    def take(self, shape: Shape | None) -> Chosen | None:
        """Give the oldest work of this size, or of any. If there is none, the policy is asked."""
        work = self._first(shape)
        if work is None and self.choose():
            work = self._first(shape)
        return work and self._chosen.pop(PROBE if work.check else work.trial)

    def _first(self, shape: Shape | None) -> Chosen | None:
        return next((each for each in self.queue if shape in (None, each.shape)), None)
