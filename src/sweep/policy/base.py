"""The policy's interface: what it is shown, and what it may answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sweep.config.job import Job
from sweep.policy import keeping
from sweep.policy.health import Health
from sweep.record import budget
from sweep.record.events import Reason, Reported
from sweep.record.state import SweepState, Trial
from sweep.search.base import Params


@dataclass(frozen=True)
class View:
    """The sweep at the moment of a decision. A policy only reads it."""

    record: SweepState
    waiting: Sequence[int]  # unfinished trials without a slot, the last to lose one first
    running: Collection[int]
    slots: int  # how many trials run at once
    now: float
    health: Health
    restart: float = 0.0  # the measured seconds that a start costs, beyond its training
    queued: bool = False  # a trial has just come to wait, or the run has just opened

    def waiting_as(self, *, paused: bool) -> list[int]:
        """List the waiting trials that are paused, or those that are not and so must go on."""
        return [n for n in self.waiting if (self.record.trials[n].status == "paused") == paused]


@dataclass(frozen=True)
class Start:
    """Create a trial at a point."""

    params: Params
    repeat: int = 0
    point: int | None = None  # the first trial of the point that it repeats
    # Any of `workers`, `cpus`, `gpus` and `memory`, in the place of those that its point has.
    resources: Mapping[str, float] | None = None
    parent: int | None = None  # a trial whose checkpoint it starts from. None can be given yet.
    baseline: bool = False
    added: bool = False


@dataclass(frozen=True)
class Continue:
    """Continue this waiting trial from its newest checkpoint."""

    trial: int


@dataclass(frozen=True)
class Check:
    """Run this trial's point again as far as its first report, to see that the task still works."""

    trial: int


@dataclass(frozen=True)
class Wait:
    """Leave the slot idle, and ask again."""


@dataclass(frozen=True)
class Drop:
    """End a trial that has no slot."""

    trial: int
    reason: Reason


@dataclass(frozen=True)
class DropPoint:
    """Give a point no more repeats."""

    point: int
    reason: Reason


@dataclass(frozen=True)
class Rerun:
    """Forget a trial's ending, and queue it again."""

    trial: int


@dataclass(frozen=True)
class End:
    """Why there is nothing more to run."""

    reason: Literal["budget", "space", "time", "target", "patience", "broken", "hopeless"]


@dataclass(frozen=True)
class GoOn:
    """Let the trial train on."""


@dataclass(frozen=True)
class Stop:
    """End the trial at this report."""

    reason: Reason = "pruner"
    cause: str | None = None


@dataclass(frozen=True)
class Pause:
    """Pause the trial, if `pruner.pause` and its checkpoint allow that."""

    steps: float  # that it would train when it is taken up again
    otherwise: GoOn | Stop


Work = Start | Continue | Check | Wait
Change = Start | Drop | DropPoint | Rerun
Decision = GoOn | Stop | Pause


class Policy:
    """Answers every "what next". The engine journals and applies the answers."""

    def points_left(self, view: View) -> int:
        """Count the new points that it may yet start."""
        return budget.points_left(view.record)

    def demand(self, view: View) -> int:
        """Count the further slots that it could fill. At 0, the last trial ends the sweep."""
        return self.points_left(view) * view.record.objective.repeats

    def next(self, view: View) -> Work:
        """Choose the work for a free slot, without blocking."""
        raise NotImplementedError

    def judge(self, view: View, report: Reported) -> Decision:
        """Decide whether a trial goes on after this report, which is not yet in the record."""
        return GoOn()

    def review(self, view: View) -> Iterator[Change]:
        """Decide what needs no slot, as a run opens and as attempts end. Each applies at once."""
        return iter(())

    def least_promising(self, view: View) -> int:
        """Name the paused, waiting trial to give up when too many hold checkpoints."""
        return view.waiting_as(paused=True)[-1]

    def end(self, view: View) -> End:
        """Say why it has no more demand."""
        return End("budget")

    def keeps(self, record: SweepState) -> set[int]:
        """Name the points whose finished runs keep the checkpoint of their score."""
        return record.study.keepers(record.driver.keep_best) | keeping.may_be_retried(record)

    def may_keep(self, record: SweepState, trial: Trial) -> bool:
        """Say whether a running trial's checkpoint could be among those, and so is worth taking."""
        return keeping.may_be_kept(record, trial)


class Wrapper(Policy):
    """Passes each question on to another policy. A subclass changes some of the answers."""

    def __init__(self, inner: Policy, job: Job) -> None:
        self.inner, self.job = inner, job

    def points_left(self, view: View) -> int:
        return self.inner.points_left(view)

    def demand(self, view: View) -> int:
        return self.inner.demand(view)

    def next(self, view: View) -> Work:
        return self.inner.next(view)

    def judge(self, view: View, report: Reported) -> Decision:
        return self.inner.judge(view, report)

    def review(self, view: View) -> Iterator[Change]:
        return self.inner.review(view)

    def least_promising(self, view: View) -> int:
        return self.inner.least_promising(view)

    def end(self, view: View) -> End:
        return self.inner.end(view)

    def keeps(self, record: SweepState) -> set[int]:
        return self.inner.keeps(record)

    def may_keep(self, record: SweepState, trial: Trial) -> bool:
        return self.inner.may_keep(record, trial)
