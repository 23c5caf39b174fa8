"""A sweep's state: a fold over its journal."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from sweep.objective import BAD_ENDINGS, Objective, may_return_score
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


@dataclass
class SweepState:
    drivers: list[ev.DriverStarted] = field(default_factory=list)
    clusters: list[ev.ClusterSeen] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # indexed by number
    warm: list[ev.WarmStarted] = field(default_factory=list)
    state: Literal["running", "finished", "interrupted", "failed"] = "interrupted"
    cause: str | None = None
    objective: Objective = field(default_factory=Objective)  # the latest driver's, settled
    # How often each (value, named) was returned after several fits.
    returns: Counter[tuple[float, bool]] = field(default_factory=Counter)
    endings: int = 0  # how many have been recorded
    longest: int = 0  # the steps of the longest completed trial
    most_fits: int = 0  # the highest fit that any trial has reported from
    unchecked: list[int] = field(default_factory=list)  # failed, maybe through no fault of theirs
    heard: set[int] = field(default_factory=set)  # the trials that reported to the latest driver
    # The hosts of attempts that outlived their driver, until a later driver has waited for them.
    left_on: set[str] = field(default_factory=set)
    warned: list[ev.Doubt] = field(default_factory=list)
    reviewed: list[ev.Doubt] = field(default_factory=list)
    refused_pauses: dict[str, str] = field(default_factory=dict)  # the reasons, by kind
    find_unused_parameters: bool = False
    own_reports: bool = False  # the task's own have been seen to take over from an integration's
    time_used: float = 0.0  # while a driver ran
    updated: float = 0.0

    @property
    def driver(self) -> ev.DriverStarted:
        return self.drivers[-1]

    @property
    def warnings(self) -> list[ev.Doubt]:
        return self.reviewed + self.warned

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.baseline), None)

    def ranking(self) -> list[Trial]:
        return self.objective.ranking(self.trials)

    @property
    def best(self) -> Trial | None:
        return self.objective.winner(self.trials)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.DriverStarted):
            self.interrupt()
        else:
            away = event.seconds if isinstance(event, ev.Away) else 0
            self.time_used += max(0.0, event.time - self.updated - away)
        self.updated = event.time
        match event:
            case ev.Reported():
                self._add_report(self.trials[event.trial], event)
            case ev.Checkpointed():
                reports = reversed(self.trials[event.trial].reports)
                report = next(report for report in reports if report.step == event.step)
                report.checkpoint, report.size = event.checkpoint, event.size
            case ev.TrialCreated():
                self.trials.append(
                    Trial(event.trial, event.params, event.seed, baseline=event.baseline)
                )
            case ev.AttemptStarted():
                trial = self.trials[event.trial]
                trial.status, self.left_on = "running", set()
                trial.attempts.append(
                    Attempt(event.time, event.step, event.workers, lead=event.lead)
                )
            case ev.AttemptEnded():
                trial = self.trials[event.trial]
                trial.lost_attempts += event.lost
                trial.worked = max(trial.worked, event.worked)
                if event.spent:
                    trial.attempts[-1].spent = event.spent
                self._close_attempt(trial, event.cause)
            case ev.TrialPaused():
                trial = self.trials[event.trial]
                trial.status, trial.shelved, trial.attempts[-1].paused = "paused", False, True
            case ev.PauseRefused():
                self.refused_pauses[event.kind] = event.text
            case ev.TrialEnded():
                self._end(self.trials[event.trial], event)
            case ev.TrialReset():
                self._reset(self.trials[event.trial], event.keep)
            case ev.Checked():
                self.unchecked = [n for n in self.unchecked if n not in event.trials]
            case ev.Heartbeat():
                for number, seconds in event.worked.items():
                    self.trials[number].worked = seconds
                for number, spent in event.spent.items():
                    self.trials[number].attempts[-1].spent = spent
            case ev.Away():
                for trial in self.trials:
                    if trial.attempts and trial.attempts[-1].ended is None:
                        trial.attempts[-1].away += event.seconds
            case ev.DriverStarted():
                self.drivers.append(event)
                self._settle_objective()
                self.state, self.cause = "running", None
                self.heard = set()
            case ev.DriverStopped():
                self.interrupt()
                self.state, self.cause = event.state, event.cause
            case ev.ClusterSeen():
                self.clusters.append(event)
            case ev.WarmStarted():
                self.warm.append(event)
            case ev.UnusedParametersFound():
                self.find_unused_parameters = True
            case ev.Warned():
                self.warned.append(ev.Doubt(kind=event.kind, text=event.text))
            case ev.Reviewed():
                self.reviewed = event.warnings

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
                if trial.attempts and (attempt := trial.attempts[-1]).ended is None:
                    self.left_on |= {worker.host for worker in attempt.workers if worker.host}
                self._close_attempt(trial, None)

    def _reset(self, old: Trial, keep: bool) -> None:
        self.trials[old.number] = trial = Trial(old.number, old.params, old.seed)
        trial.attempts, trial.baseline = old.attempts, old.baseline
        if keep and old.reports:
            trial.status, trial.reports = "interrupted", old.reports
            trial.rescore(self.objective)
        self.unchecked = [number for number in self.unchecked if number != old.number]

    def _close_attempt(self, trial: Trial, cause: str | None) -> None:
        if trial.attempts and (attempt := trial.attempts[-1]).ended is None:
            attempt.ended, attempt.cause = self.updated, cause
        if trial.status == "running":
            trial.status = "interrupted"

    def _add_report(self, trial: Trial, report: ev.Reported) -> None:
        objective = self.objective
        if trial.reports and trial.reports[-1].step >= report.step:
            self.own_reports |= bool(trial.reports[-1].source and not report.source)
            trial.reports = [r for r in trial.reports if r.step < report.step]
            trial.rescore(objective)
        trial.reports.append(report)
        self.heard.add(trial.number)
        if report.fit > self.most_fits:
            self.most_fits = report.fit
        if objective.rescores(report, trial.score):
            trial.score, trial.best_report = objective.value(report), report

    def _end(self, trial: Trial, event: ev.TrialEnded) -> None:
        trial.status, trial.cause, trial.shelved = event.status, event.cause, event.shelved
        trial.returned, trial.final, trial.ran_out = event.returned, event.final, event.ran_out
        self.endings += 1
        if event.unchecked:
            self.unchecked.append(trial.number)
        if event.status == "completed" and trial.reports:
            self.longest = max(self.longest, trial.reports[-1].step)
        if returned := event.returned:
            trial.rescore(self.objective)
            if may_return_score(trial.reports):
                self.returns[returned.value, returned.named] += 1
                self._settle_objective()

    def _settle_objective(self) -> None:
        driver = self.driver
        objective = Objective(driver.metric, driver.direction, driver.score).settled(self.returns)
        if objective != self.objective:
            self.objective = objective
            for trial in self.trials:
                trial.rescore(objective)
