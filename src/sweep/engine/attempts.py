"""What the engine knows of an attempt in progress."""

from dataclasses import dataclass, field

from sweep.record.events import Worker
from sweep.trial.messages import Assignment, Outcome


@dataclass
class Run:
    assignment: Assignment
    worked: float = 0.0  # seconds of the task's own, in all attempts of its trial
    silent: float = 0.0  # of those, since its start or last report
    workers: list[Worker] = field(default_factory=list)
    heard: float = 0.0  # the driver's waking time at its start or last report
    assigned: float = 0.0  # that time when it got its slot
    steps: int = 0  # that it has reported
    pace: float = 0.0  # the seconds of the last of them
    suspects: list[int] = field(default_factory=list)  # failures that its first report checks
    outcome: Outcome | None = None
    said_silent: bool = False
    reported: bool = False
    paused: bool = False  # it has been told to give up its slot, though its trial has not ended
