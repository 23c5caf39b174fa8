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
    restart: float = 0.0  # the measured seconds that a start costs, beyond its training

    def waiting_as(self, *, paused: bool) -> list[int]:
        """List the waiting trials that are paused, or those that are not and so must go on."""
        return [n for n in self.waiting if (self.record.trials[n].status == "paused") == paused]


@dataclass(frozen=True)
class Start:
    """Start a new trial at this point."""

    params: Params


@dataclass(frozen=True)
class Repeat:
    """Start a new trial, as this repeat of the point whose first trial is `point`."""

    point: int
    repeat: int


@dataclass(frozen=True)
class Continue:
    """Continue this waiting trial from its newest checkpoint."""

    trial: int


@dataclass(frozen=True)
class Wait:
    """Leave the slot idle, and ask again."""


@dataclass(frozen=True)
class Pause:
    """Pause the trial, if `pruner.pause` and its checkpoint allow that."""

    steps: float  # that it would train when it is taken up again
    otherwise: Literal["go_on", "stop"]


Action = Start | Repeat | Continue | Wait
Decision = Literal["go_on", "stop"] | Pause


class Scheduler(Protocol):
    """Decides what runs next and who goes on. The engine journals and applies its answers."""

    def demand(self, state: State) -> int:
        """Count the further slots that it could fill. At 0, the last trial ends the sweep."""

    def next(self, state: State) -> Action:
        """Choose the work for a free slot, without blocking."""

    def judge(self, state: State, report: Reported) -> Decision:
        """Decide whether a trial goes on after this report, which is not yet in the record.

        A paused trial gives up its slot and is then waiting. A stopped one is pruned. At a trial's
        last step, and for the baseline, the answer is ignored.
        """

    def least_promising(self, state: State) -> int:
        """Name the paused, waiting trial to give up when too many hold checkpoints."""
