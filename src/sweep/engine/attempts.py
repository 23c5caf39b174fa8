"""What the engine knows of an attempt in progress."""

from dataclasses import dataclass, field

from sweep.placement.model import Gpu, Shape
from sweep.record.events import Spent, Worker
from sweep.trial.messages import Assignment, Outcome, Usage


@dataclass
class Attempt:
    assignment: Assignment
    shape: Shape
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
    paused: bool = False  # it gives up its slot at no cost, and its trial has not ended
    usage: Usage | None = None  # the latest
    unstored: set[int] = field(default_factory=set)  # steps whose checkpoint was asked for
    cost: float = 0.0  # the seconds that its last checkpoint took
    saved_at: float = 0.0  # what it had worked when that was taken

    @property
    def gpus(self) -> list[Gpu]:
        return [(worker.node, gpu) for worker in self.workers for gpu in worker.gpus]

    def spent(self, now: float) -> Spent | None:
        if not (self.workers and self.usage and (phases := self.usage.phases)):
            return None
        busy, verdicts = phases.get("busy", 0), phases.get("verdict", 0)
        checkpoints = phases.get("saving", 0) + phases.get("storing", 0)
        starts = max(now - self.assigned - busy - checkpoints - verdicts, 0)
        gpu = self.usage.gpu
        return Spent(
            round(busy, 2), round(starts, 2), round(checkpoints, 2), round(verdicts, 2), gpu
        )
