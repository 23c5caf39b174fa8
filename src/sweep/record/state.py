"""A sweep's state: a fold over its journal."""

from dataclasses import dataclass, field
from itertools import groupby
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
    best_report: ev.Reported | None = None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def ended_badly(self) -> bool:
        return self.status in BAD_ENDINGS

    def running_seconds(self, until: float) -> float:
        """Add up the time of all attempts, as far as it lies before `until`."""
        return sum(max(0.0, min(a.ended or until, until) - a.started) for a in self.attempts)

    @property
    def resume_point(self) -> ev.Reported | None:
        """The newest report that has a checkpoint."""
        return next((r for r in reversed(self.reports) if r.checkpoint), None)


@dataclass
class SweepState:
    drivers: list[ev.DriverStarted] = field(default_factory=list)
    clusters: list[ev.ClusterSeen] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # indexed by number
    warm: list[ev.WarmStarted] = field(default_factory=list)
    state: Literal["running", "finished", "interrupted", "failed"] = "interrupted"
    cause: str | None = None
    objective: Objective = field(default_factory=Objective)  # the latest driver's
    find_unused_parameters: bool = False
    time_used: float = 0.0  # while a driver ran
    updated: float = 0.0

    @property
    def driver(self) -> ev.DriverStarted:
        return self.drivers[-1]

    def ranking(self) -> list[Trial]:
        return self.objective.ranking(self.trials)

    @property
    def best(self) -> Trial | None:
        return self.objective.winner(self.trials)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.DriverStarted):
            self.interrupt()
        elif event.time > self.updated:
            self.time_used += event.time - self.updated
        self.updated = event.time
        match event:
            case ev.Reported():
                self._add_report(self.trials[event.trial], event)
            case ev.TrialCreated():
                self.trials.append(Trial(event.trial, event.params, event.seed))
            case ev.AttemptStarted():
                trial = self.trials[event.trial]
                trial.status = "running"
                trial.attempts.append(Attempt(event.time, event.step, event.workers))
            case ev.AttemptEnded():
                trial = self.trials[event.trial]
                trial.lost_attempts += event.lost
                self._close_attempt(trial, event.cause)
            case ev.TrialEnded():
                trial = self.trials[event.trial]
                trial.status, trial.cause = event.status, event.cause
            case ev.TrialReset():
                old = self.trials[event.trial]
                self.trials[event.trial] = Trial(
                    old.number, old.params, old.seed, attempts=old.attempts
                )
            case ev.DriverStarted():
                self.drivers.append(event)
                self.objective = Objective(event.metric, event.direction)
                self.state, self.cause = "running", None
            case ev.DriverStopped():
                self.interrupt()
                self.state, self.cause = event.state, event.cause
            case ev.ClusterSeen():
                self.clusters.append(event)
            case ev.WarmStarted():
                self.warm.append(event)
            case ev.UnusedParametersFound():
                self.find_unused_parameters = True

    def apply_all(self, events: list[ev.Event]) -> None:
        """Apply events in order, with a short cut for the reports that most of them are."""
        for kind, run in groupby(events, type):
            batch: list[Any] = list(run)
            if kind is ev.Reported:
                self._add_reports(batch)
            else:
                for event in batch:
                    self.apply(event)

    def _add_reports(self, reports: list[ev.Reported]) -> None:
        used, updated = self.time_used, self.updated
        for report in reports:
            time = report.time
            if time > updated:
                used += time - updated
            updated = time
            self._add_report(self.trials[report.trial], report)
        self.time_used, self.updated = used, updated

    def interrupt(self) -> None:
        """Note that the driver is gone: whatever it was running ended with its last record."""
        if self.state == "running":
            self.state = "interrupted"
            for trial in self.trials:
                self._close_attempt(trial, None)

    def _close_attempt(self, trial: Trial, cause: str | None) -> None:
        if trial.attempts and trial.attempts[-1].ended is None:
            trial.attempts[-1].ended, trial.attempts[-1].cause = self.updated, cause
        if trial.status == "running":
            trial.status = "interrupted"

    def _add_report(self, trial: Trial, report: ev.Reported) -> None:
        objective = self.objective
        if trial.reports and trial.reports[-1].step >= report.step:
            trial.reports = [r for r in trial.reports if r.step < report.step]
            best = trial.best_report = objective.best_report(trial.reports)
            trial.score = objective.value(best) if best else None
        trial.reports.append(report)
        if objective.improves(report, trial.score):
            trial.score, trial.best_report = objective.value(report), report
