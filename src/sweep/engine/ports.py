"""Decides whether a trial that found a port taken has a neighbour to blame."""

import math
import re
from collections.abc import Callable, Collection

from sweep.engine.attempts import Attempt
from sweep.trial.messages import Outcome

_TAKEN = re.compile(r"EADDRINUSE|address already in use|port .{0,40}already in use", re.IGNORECASE)


class Ports:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._freed: dict[str, float] = {}  # by node: when a trial that may have held one left

    def is_neighbours_fault(
        self, run: Attempt, outcome: Outcome, runs: Collection[Attempt]
    ) -> bool:
        """Say whether the port was taken while a trial that may have held it ran on that node."""
        nodes = _nodes(run)
        beside = any(
            other is not run and _may_hold(other) and nodes & _nodes(other) for other in runs
        )
        left = any(self._freed.get(node, -math.inf) > run.assigned for node in nodes)
        return _found_taken(outcome) and (beside or left)

    def holders(self, runs: Collection[Attempt]) -> int:
        return sum(map(_may_hold, runs))

    def released(self, run: Attempt) -> None:
        if _may_hold(run):
            self._freed |= dict.fromkeys(_nodes(run), self._clock())


def _nodes(run: Attempt) -> set[str]:
    return {worker.node for worker in run.workers}


def _may_hold(run: Attempt) -> bool:
    return not (run.outcome and _found_taken(run.outcome))


def _found_taken(outcome: Outcome) -> bool:
    return outcome.kind == "failed" and bool(_TAKEN.search(f"{outcome.cause} {outcome.traceback}"))
