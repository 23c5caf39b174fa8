"""What the journal says of one trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sweep.objective import BAD_ENDINGS, Objective
from sweep.record import events as ev

Status = Literal["pending", "running", "paused", "interrupted"] | ev.Ending
UNFINISHED = frozenset({"pending", "running", "paused", "interrupted"})


@dataclass(slots=True)
class Attempt:
    started: float
    step: int
    workers: list[ev.Worker]
    ended: float | None = None
    cause: str | None = None
    away: float = 0.0  # seconds in which the driver was
    paused: bool = False  # it ended in a pause
    lead: float = 0.0  # seconds for which it had its slot before it started
    spent: ev.Spent | None = None


@dataclass(slots=True)
class Trial:
    number: int
    params: dict[str, Any]
    seed: int
    status: Status = "pending"
    cause: str | None = None
    reports: list[ev.Reported] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    lost_attempts: int = 0
    score: float | None = None
    best_report: ev.Reported | None = None  # whose step and checkpoint go with the score
    returned: ev.Returned | None = None
    final: ev.Metrics = field(default_factory=dict)
    worked: float = 0.0  # seconds that count against sweep.trial_timeout
    ran_out: bool = False
    shelved: bool = False
    baseline: bool = False
    added: bool = False
    stopped: bool = False
    first: int | None = None  # the first trial of its point, if that is another
    repeat: int = 0
    extra: dict[str, Any] = field(default_factory=dict)
    runs: Sequence["Trial"] = ()  # of a copy that stands for its point

    @property
    def point(self) -> int:
        """The number of its point's first trial."""
        return self.number if self.first is None else self.first

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def can_be_retried(self) -> bool:
        return self.status in ("failed", "timed_out")

    @property
    def ended_badly(self) -> bool:
        return self.status in BAD_ENDINGS

    def running_seconds(self, until: float) -> float:
        """Add up the time of all attempts, as far as it lies before `until`."""
        return sum(
            max(0.0, min(a.ended or until, until) - a.started - a.away) for a in self.attempts
        )

    @property
    def resume_point(self) -> ev.Reported | None:
        """The newest report that has a checkpoint."""
        return next((r for r in reversed(self.reports) if r.checkpoint), None)

    def scored_return(self, objective: Objective) -> ev.Returned | None:
        """Give what the task returned, if that is its score."""
        counts = self.returned and (self.returned.alone or objective.score == "returned")
        return self.returned if counts else None

    def returned_report(self) -> ev.Reported | None:
        """Pick the report that has the returned value, or else the last with a checkpoint."""
        if self.returned is None:
            return None
        matching = (report for report in self.reports if report.step == self.returned.step)
        return next(matching, self.resume_point or self.reports[-1])

    def rescore(self, objective: Objective) -> None:
        if returned := self.scored_return(objective):
            self.score, self.best_report = returned.value, self.returned_report()
        else:
            self.best_report = objective.scored_report(self.reports)
            self.score = objective.value(self.best_report) if self.best_report else None

    def values(self, objective: Objective) -> ev.Metrics:
        """Give the metrics that the objective asks about, as they go with the score."""
        step = self.best_report.step if self.best_report else math.inf
        found = objective.values_at(self.reports, step, self.final)
        if self.scored_return(objective):
            found |= {name: self.final[name] for name in found.keys() & self.final.keys()}
        return found | {objective.metric: self.score}

    def standing_for(self, runs: Sequence["Trial"], score: float | None) -> "Trial":
        """Make the copy of a point's first run that has the score of them all."""
        return replace(self, score=score, runs=runs)
