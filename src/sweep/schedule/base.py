"""The scheduler's interface: what it is shown, and what it may answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.search.base import Params


@dataclass(frozen=True)
class State:
    """The sweep at the moment of a decision. A scheduler only reads it."""

    record: SweepState
    waiting: Sequence[int]  # unfinished trials without a slot, the last to lose one first
    slots: int  # how many trials run at once
    now: float


@dataclass(frozen=True)
class Start:
    """Start a new trial at this point."""

    params: Params


@dataclass(frozen=True)
class Continue:
    """Continue this waiting trial from its newest checkpoint."""

    trial: int


@dataclass(frozen=True)
class Wait:
    """Leave the slot idle, and ask again."""


Action = Start | Continue | Wait
Decision = Literal["go_on", "pause", "stop"]


class Scheduler(Protocol):
    """Decides what runs next and who goes on. The engine journals and applies its answers."""

    def demand(self, state: State) -> int:
        """Count the further slots that it could fill. At 0, the last trial ends the sweep."""

    def next(self, state: State) -> Action:
        """Choose the work for a free slot, without blocking."""

    def judge(self, state: State, report: Reported) -> Decision:
        """Decide whether a trial goes on after this report, which is not yet in the record.

        A paused trial gives up its slot and is then waiting. A stopped one is pruned. At a trial's
        last step the answer is ignored.
        """
