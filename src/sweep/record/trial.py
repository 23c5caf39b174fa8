"""What the journal says of one trial."""

import math
from dataclasses import dataclass, field
from typing import Any

from sweep.record import events as ev
from sweep.study.run import Run


@dataclass(slots=True)
class Attempt:
    started: float
    step: int
    workers: list[ev.Worker]
    ended: float | None = None
    cause: str | None = None
    away: float = 0.0  # seconds in which the driver was frozen or asleep
    paused: bool = False  # it ended in a pause
    lead: float = 0.0  # seconds for which it had its slot before it started
    spent: ev.Spent | None = None
    run: int = 0  # which of the sweep's drivers started it, from 0
    cpus: float = 0  # of each worker; 0 in the journals of earlier releases
    since: float = 0.0  # its start and end in the sweep's `time_used`, which never jumps
    until: float = math.inf


@dataclass(slots=True)
class Trial(Run):
    seed: int
    cause: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    lost_attempts: int = 0
    reported_in: int = 0  # the attempt that made its newest report, from 1
    errors: list[ev.Retried] = field(default_factory=list)  # after which it has gone on
    failed_with: str | None = None  # the error in training that had ended it, before a reset
    worked: float = 0.0  # seconds that count against sweep.trial_timeout
    baseline: bool = False
    added: bool = False
    leader: bool = False
    afresh: bool = False  # its next attempt must not find the files of earlier ones
    extra: dict[str, Any] = field(default_factory=dict)  # the config's keys that make it its repeat
    resources: dict[str, Any] = field(default_factory=dict)  # that differ from its point's
    final_steps: dict[str, int] = field(default_factory=dict)

    @property
    def can_be_retried(self) -> bool:
        return self.status in ("failed", "timed_out")

    def running_seconds(self, until: float) -> float:
        """Add up the time of all attempts, as far as it lies before `until`."""
        return sum(
            max(0.0, min(a.ended or until, until) - a.started - a.away) for a in self.attempts
        )
