"""What a task calls: `current_trial` and `report`."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sweep.config.trial_values import set_trial
from sweep.trial.aggregate import Aggregate
from sweep.trial.messages import OWN, DirectionHint, Summary
from sweep.trial.meter import NAMES, Meter

if TYPE_CHECKING:
    from sweep.workdir.guard import Guard

T = TypeVar("T")
_SUMMARIES: dict[str, Summary] = {"min": "min", "max": "max"}


class Precedence(IntEnum):
    """A trial has one source of reports. One that is listed earlier takes over from a later one."""

    PATTERN = 0
    TASK = 1
    TRAINER = 2  # a library that runs the training loop
    LOOP = 3  # one that helps with the user's own loop
    TRACKER = 4  # counts only in a command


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
    device: str = "cpu"  # or "cuda:N", which is torch's current device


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
    batch: bool = False  # the metric is of training batches, and no measure of the weights
    summary: Summary | None = None  # which of the metric's values counts
    directions: set[DirectionHint] = field(default_factory=set)
    final: dict[str, Any] = field(default_factory=dict)  # metrics that came after training
    returned: dict[str, float | None] | None = None  # what a command gives in place of a return
    final_steps: dict[str, int] = field(default_factory=dict)  # as in `Outcome`
    unscored: str | None = None  # why a fit gave no score
    unfaithful: str | None = None  # why a resume from the newest checkpoint may differ
    # As `submit`, for an offer. Without it, every offer is taken and submitted at once.
    offer: Callable[[int, Mapping[str, Any], Offer, bool], bool] | None = None
    flush: Callable[[], None] = lambda: None  # waits until the offers that were taken are stored
    stop: type[TrialStopped] = TrialStopped
    source: str | None = None  # of its reports
    precedence: dict[str, Precedence] = field(  # by source; the integrations add theirs
        default_factory=lambda: {"pattern": Precedence.PATTERN, OWN: Precedence.TASK}
    )
    overheard: dict[str, float] = field(default_factory=dict)  # logged since the last report
    summaries: list[Mapping[str, Any]] = field(default_factory=list)  # that the task fills in
    advice: str = ""  # to give if the metric never comes
    scratch: Path | None = None  # a private folder on this node
    staging: Path | None = (
        None  # for checkpoints' files, which are never changed; may not exist yet
    )
    guard: "Guard | None" = None  # of its working copy
    goes_on: bool = False  # earlier attempts have left it files of its own
    other_metrics: tuple[str, ...] = ()  # of the sweep's further objectives and its constraints
    smooths: bool = True  # the values of single batches are averaged, under `sweep.smooth=auto`
    _parts: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.meter = Meter(self.needed)
        self.aggregate = Aggregate(self.metric or "")
        self.pid = os.getpid()  # a forked child shares the link, and must not report over it

    @property
    def needed(self) -> list[str]:
        """The metrics that the sweep reads, with `metric` first."""
        return list(filter(None, (self.metric, *self.other_metrics)))

    @property
    def awaited(self) -> str | None:
        """The metric that a report waits for: the first that the task itself must log."""
        logged = (name for name in self.needed if name not in NAMES)
        name = self.metric and next(logged, self.metric)
        return self.aggregate.logged if name == self.aggregate.metric else name

    @property
    def watched(self) -> set[str]:
        """The names that matter in what the task logs: `val_acc` too, for `val_acc.max`."""
        return set(filter(None, (*self.needed, self.awaited)))

    def own_path(self, key: str, text: str) -> str:
        """Give the trial its own place, if this key's text is a path that it writes to."""
        return self.guard.own_path(key, text) if self.guard else text

    def part(self, kind: Callable[["Session"], T]) -> T:
        """Give an integration's state, which is made on first use."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: T = self._parts[kind]
        return part

    def claim(self, source: str) -> bool:
        """Say whether this source may report. One that takes over starts again from step 1."""
        new, old = (self.precedence.get(s or "", Precedence.TRACKER) for s in (source, self.source))
        if self.source is None:
            self.source = source
        elif new < old:
            self.source, self.steps_done = source, 0
        return self.source == source

    def report(
        self,
        metrics: Mapping[str, Any],
        checkpoint: Path | Offer | None = None,
        last: bool = False,
        progress: float | None = None,
        source: str = OWN,
        fit: int | None = None,
    ) -> None:
        """Report one step. Rank 0's values and files count; the others wait for the verdict.

        `fit` numbers the models of a loop that no trainer runs, for this report alone.
        """
        if not self.stopped and self.claim(source):
            running, self.fit = self.fit, self.fit if fit is None else fit
            try:
                metrics = self._complete(metrics)
                self.progress = self.progress if progress is None else progress
                with self.meter.paused():
                    self.stopped = not self._send(self.steps_done + 1, metrics, checkpoint, last)
            finally:
                self.fit = running
            self.steps_done, self.progress, self.batch = self.steps_done + 1, None, False
        if self.stopped:
            raise self.stop

    def _complete(self, metrics: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add the needed metrics that a report lacks, from trackers and from the meter."""
        overheard, self.overheard = self.overheard, {}
        if not isinstance(metrics, Mapping):  # refused where it is sent
            return metrics
        # As from a hook of Lightning's that logs the metric to a tracker alone.
        heard = {n: overheard[n] for n in self.watched if n in overheard and n not in metrics}
        metrics = {**metrics, **heard}
        return metrics | self._summarize(metrics) | self.meter.end_step(metrics)

    def _summarize(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Give the metric under the sweep's name for it, and note which of its values counts."""
        aggregate = self.aggregate
        if aggregate.notice(metrics):
            self.summary = None
        hints = [hint for hint in self.directions if hint.metric == aggregate.logged]
        self.directions.update(hint._replace(metric=aggregate.metric) for hint in hints)
        if aggregate.kind == "best":
            directions = {hint.direction for hint in hints}
            self.summary = (
                "max" if directions == {"max"} else "min" if directions == {"min"} else None
            )
        elif aggregate.kind:
            self.summary = _SUMMARIES.get(aggregate.kind, "last")
        return aggregate.add(metrics, self.fit)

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
    _session, trial = session, session and session.trial
    set_trial(trial.number, trial.seed, trial.dir) if trial else set_trial()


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
