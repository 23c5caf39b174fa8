"""What a task calls: `current_trial` and `report`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class TrialStopped(BaseException):
    """Leaves a pruned task. Not an `Exception`, so that the task's own handlers let it pass."""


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

    def report(
        self, metrics: Mapping[str, Any], checkpoint: Path | None = None, last: bool = False
    ) -> None:
        """Report one step. Rank 0's values and files count; the others wait for the verdict."""
        if not self.stopped:
            self.stopped = not self.submit(self.steps_done + 1, metrics, checkpoint, last)
            self.steps_done += 1
        if self.stopped:
            raise TrialStopped


_session: Session | None = None


def active_session() -> Session | None:
    return _session


def set_session(session: Session | None) -> None:
    global _session
    _session = session


def current_trial() -> CurrentTrial:
    """Give the running trial; outside a sweep, a trial 0 that starts from nothing."""
    return _session.trial if _session else CurrentTrial()


def report(metrics: Mapping[str, Any], checkpoint: str | os.PathLike[str] | None = None) -> None:
    """Report one step, with a folder to keep as its checkpoint.

    Does not return if the trial is pruned. Outside a sweep it does nothing.
    """
    if _session:
        _session.report(metrics, None if checkpoint is None else Path(checkpoint))
