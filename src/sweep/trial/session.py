"""What a task calls: `current_trial` and `report`."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from sweep.trial.messages import DirectionHint, Summary
from sweep.trial.meter import NAMES, Meter

T = TypeVar("T")
OWN = "task"  # the source of its calls of `report`, and of Lightning's reports
# A trial has one source of reports. A lower number takes over from a higher; the rest are trackers.
_PRECEDENCE = {"pattern": 0, OWN: 1, "transformers": 2, "accelerate": 3, "fabric": 3}


class TrialStopped(BaseException):
    """Leaves a pruned or paused task. Not an `Exception`, so that its handlers let it pass."""


@dataclass
class CurrentTrial:
    """The trial that this process works for. The defaults describe a run outside a sweep."""

    number: int = 0
    dir: Path = field(default_factory=Path.cwd)
    seed: int = 0
    step: int = 0  # steps done as of `checkpoint`
    checkpoint: Path | None = None  # a local folder
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    node_rank: int = 0
    device: str = "cpu"  # or "cuda:N", already made torch's current device


class WatchedTrial(CurrentTrial):
    """Notes whether the task has asked where it is to go on from."""

    asked = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("step", "checkpoint"):
            self.asked = True
        return super().__getattribute__(name)


Write = Callable[[], AbstractContextManager[Path]]  # writes a checkpoint, and yields its folder


@dataclass(frozen=True)
class Offer:
    """A checkpoint that an integration can take at this step, if it is wanted."""

    # Called on every rank. What it gives rank 0 may run in a thread, while training goes on.
    take: Callable[[], Write | None]
    size: int  # about the bytes of the weights, and the same on every rank


@dataclass
class Session:
    """A rank's link to the sweep."""

    trial: CurrentTrial
    # Takes (step, metrics, checkpoint, last) and answers whether the trial goes on.
    submit: Callable[[int, Mapping[str, Any], Path | None, bool], bool]
    metric: str | None = None
    mode: str = "single"
    find_unused_parameters: bool = False
    steps_done: int = 0
    stopped: bool = False
    # Takes (kind, text): a doubt to show beside the winner.
    warn: Callable[[str, str], None] = lambda kind, text: print(text, file=sys.stderr)
    # What an integration knows. Rank 0's goes to the driver with each report, and at the end.
    fit: int | None = None  # which of the task's fits is running, from 0
    progress: float | None = None  # the share of that fit which is done; holds for one report
    stage: bool = False  # that fit goes on with the weights of the one before
    summary: Summary | None = None  # which of the metric's values counts
    directions: set[DirectionHint] = field(default_factory=set)
    final: dict[str, Any] = field(default_factory=dict)  # metrics that came after training
    final_steps: dict[str, int] = field(default_factory=dict)  # as in `Outcome`
    unscored: str | None = None  # why a fit gave no score
    unfaithful: str | None = None  # why a resume from the newest checkpoint may differ
    # As `submit`, for an offer. Without it, every offer is taken and submitted at once.
    offer: Callable[[int, Mapping[str, Any], Offer, bool], bool] | None = None
    flush: Callable[[], None] = lambda: None  # waits until the offers that were taken are stored
    stop: type[TrialStopped] = TrialStopped
    source: str | None = None  # of its reports
    overheard: dict[str, float] = field(default_factory=dict)  # logged since the last report
    summaries: list[Mapping[str, Any]] = field(default_factory=list)  # that the task fills in
    advice: str = ""  # to give if the metric never comes
    scratch: Path | None = None  # a local folder, for files that are never changed
    claims: Path | None = None  # a folder that all trials see, where they claim others
    other_metrics: tuple[str, ...] = ()  # of the sweep's further objectives and its constraints
    _parts: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.meter = Meter(self.needed)

    @property
    def needed(self) -> list[str]:
        """The metrics that the sweep reads, with `metric` first."""
        return list(filter(None, (self.metric, *self.other_metrics)))

    @property
    def awaited(self) -> str | None:
        """The metric that a report waits for: the first that the task itself must log."""
        logged = (name for name in self.needed if name not in NAMES)
        return self.metric and next(logged, self.metric)

    def part(self, kind: Callable[["Session"], T]) -> T:
        """Give an integration's state, which is made on first use."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: T = self._parts[kind]
        return part

    def claim(self, source: str) -> bool:
        """Say whether this source may report. One that takes over starts again from step 1."""
        if self.source is None:
            self.source = source
        elif _PRECEDENCE.get(source, 9) < _PRECEDENCE.get(self.source, 9):
            self.source, self.steps_done = source, 0
        return self.source == source

    def warn_unequal(self, reason: str) -> None:
        if self.trial.rank == 0:
            self.warn(
                "resume",
                f"Trial {self.trial.number} was resumed after step {self.trial.step} and may "
                f"differ from an unbroken run: {reason}.",
            )

    def report(
        self,
        metrics: Mapping[str, Any],
        checkpoint: Path | Offer | None = None,
        last: bool = False,
        progress: float | None = None,
        source: str = OWN,
    ) -> None:
        """Report one step. Rank 0's values and files count; the others wait for the verdict."""
        if not self.stopped and self.claim(source):
            metrics = self._complete(metrics)
            self.progress = self.progress if progress is None else progress
            with self.meter.paused():
                self.stopped = not self._send(self.steps_done + 1, metrics, checkpoint, last)
            self.steps_done, self.progress = self.steps_done + 1, None
        if self.stopped:
            raise self.stop

    def _complete(self, metrics: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add the needed metrics that a report lacks, from trackers and from the meter."""
        overheard, self.overheard = self.overheard, {}
        if not isinstance(metrics, Mapping):  # refused where it is sent
            return metrics
        # As from a hook of Lightning's that logs the metric to a tracker alone.
        heard = {n: overheard[n] for n in self.needed if n in overheard and n not in metrics}
        metrics = {**metrics, **heard}
        return metrics | self.meter.end_step(metrics)

    def _send(
        self, step: int, metrics: Mapping[str, Any], checkpoint: Path | Offer | None, last: bool
    ) -> bool:
        if not isinstance(checkpoint, Offer):
            return self.submit(step, metrics, checkpoint, last)
        if self.offer:
            return self.offer(step, metrics, checkpoint, last)
        write = checkpoint.take()
        with write() if write else nullcontext() as folder:
            return self.submit(step, metrics, folder, last)


_session: Session | None = None


def active_session() -> Session | None:
    return _session


def set_session(session: Session | None) -> None:
    global _session
    _session = session


def current_trial() -> CurrentTrial:
    """Give the running trial; outside a sweep, a trial 0 that starts from nothing."""
    return _session.trial if _session else CurrentTrial()


def report(
    metrics: Mapping[str, Any],
    checkpoint: str | os.PathLike[str] | None = None,
    progress: float | None = None,
) -> None:
    """Report one step, with a folder to keep as its checkpoint.

    `progress` is the share of the planned training that is done, from 0 to 1. With it, trials of
    unequal length are compared fairly.

    Does not return if the trial is pruned or paused. Outside a sweep it does nothing.
    """
    if _session is None:
        return
    share = None if progress is None else float(progress)
    if share is not None and not 0 <= share <= 1.001:  # sums of fractions overshoot
        raise ValueError(
            f"progress is {progress}, but must be the share of training that is done, from 0 to "
            "1:  sweep.report(metrics, progress=(epoch + 1) / epochs)"
        )
    _session.report(metrics, None if checkpoint is None else Path(checkpoint), progress=share)
