"""A sweep's state: a fold over its journal."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from msgspec import structs

from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record.objective import objective_of
from sweep.record.trial import Attempt, Trial
from sweep.study.objective import Objective
from sweep.study.study import Study

__all__ = ["Attempt", "SweepState", "Trial"]


@dataclass
class SweepState:
    drivers: list[ev.DriverStarted] = field(default_factory=list)
    clusters: list[ev.ClusterSeen] = field(default_factory=list)
    # For each of those, which driver saw it, and at what `time_used`.
    cluster_starts: list[tuple[int, float]] = field(default_factory=list)
    study: Study[Trial] = field(default_factory=Study)
    settled: ev.Settled = field(default_factory=lambda: ev.Settled(time=0))  # all, merged
    questions: dict[str, str] = field(default_factory=dict)  # that are open, by setting
    added: list[int] = field(default_factory=list)  # the trials that the user has asked for
    requests: set[str] = field(default_factory=set)  # that have been carried out
    changes: list[ev.Changed] = field(default_factory=list)
    warm: list[ev.WarmStarted] = field(default_factory=list)
    prior: list[ev.PriorAdded] = field(default_factory=list)
    state: Literal["running", "finished", "interrupted", "failed"] = "interrupted"
    cause: str | None = None
    endings: int = 0  # how many have been recorded
    # By point, in the order of time: when one of its runs last ended or paused.
    rested: dict[int, float] = field(default_factory=dict)
    completed: list[int] = field(default_factory=list)  # the trials that did, in that order
    failed: set[int] = field(default_factory=set)  # the trials that a retry would take up
    longest: int = 0  # the steps of the longest completed trial
    most_fits: int = 0  # the highest fit that any trial has reported from
    unchecked: list[int] = field(default_factory=list)  # failed, maybe through no fault of theirs
    heard: set[int] = field(default_factory=set)  # the trials that reported to the latest driver
    # The hosts of attempts that outlived their driver, until a later driver has waited for them.
    left_on: set[str] = field(default_factory=set)
    warned: list[ev.Caveat] = field(default_factory=list)
    reviewed: list[ev.Caveat] = field(default_factory=list)
    refused_pauses: dict[str, str] = field(default_factory=dict)  # the reasons, by kind
    find_unused_parameters: bool = False
    own_keys: list[str] = field(default_factory=list)  # whose paths are each trial's own
    own_reports: bool = False  # the task's own have been seen to take over from an integration's
    time_used: float = 0.0  # while a driver ran
    # The time and `time_used` at each moment when that clock went on after standing still.
    clock_starts: list[tuple[float, float]] = field(default_factory=list)
    updated: float = 0.0

    @property
    def trials(self) -> list[Trial]:
        """All trials, by number."""
        return self.study.runs

    @property
    def objective(self) -> Objective:
        return self.study.objective

    @property
    def best(self) -> Trial | None:
        return self.study.best

    @property
    def driver(self) -> ev.DriverStarted:
        return self.drivers[-1]

    @property
    def warnings(self) -> list[ev.Caveat]:
        return self.reviewed + self.warned

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.baseline), None)

    def named_trial(self, number: int) -> Trial:
        """Give the trial that the user has asked for."""
        if number not in range(len(self.trials)):
            have = f"0 to {len(self.trials) - 1}" if self.trials else "none yet"
            raise UsageError(f"There is no trial {number}: this sweep has {have}.")
        return self.trials[number]

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.DriverStarted):
            self.interrupt()
        else:
            away = event.seconds if isinstance(event, ev.Away) else 0
            self.time_used += max(0.0, event.time - self.updated - away)
        self.updated = event.time
        if isinstance(event, ev.DriverStarted | ev.Away):
            self.clock_starts.append((event.time, self.time_used))
        match event:
            case ev.Reported():
                self._add_report(event)
            case ev.Checkpointed():
                trial = self._changing(event.trial)
                trial.add_checkpoint(event.step, event.checkpoint, event.size, event.checksum)
            case ev.Retried():
                self.trials[event.trial].errors.append(event)
            case ev.TrialCreated():
                self._create(event)
            case ev.Filled():
                trial = self._changing(event.trial)
                trial.params = trial.params | event.params
            case ev.Resized():
                self.trials[event.trial].resources |= event.resources
            case ev.PointDropped():
                self.study.dropped[self._changing(event.trial).number] = event.reason
            case ev.RepeatsRaised():
                self._raise_repeats(event)
            case ev.Requested():
                self.requests.add(event.name)
            case ev.Changed():
                self.changes.append(event)
            case ev.AttemptStarted():
                trial = self._changing(event.trial)
                trial.status, trial.afresh, self.left_on = "running", False, set()
                attempt = Attempt(event.time, event.step, event.workers, lead=event.lead)
                attempt.run, attempt.cpus = len(self.drivers) - 1, event.cpus
                attempt.since = self.time_used
                trial.attempts.append(attempt)
            case ev.AttemptEnded():
                trial = self.trials[event.trial]
                trial.lost_attempts += event.lost
                trial.worked = max(trial.worked, event.worked)
                if event.spent:
                    trial.attempts[-1].spent = event.spent
                self._close_attempt(trial, event.cause)
            case ev.TrialPaused():
                trial = self._changing(event.trial)
                trial.status, trial.reason, trial.attempts[-1].paused = "paused", None, True
                self._rest(trial)
            case ev.PauseRefused():
                self.refused_pauses[event.kind] = event.text
            case ev.TrialEnded():
                self._end(self._changing(event.trial), event)
            case ev.TrialReset():
                self._reset(self._changing(event.trial), event.keep)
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
                self.questions = {}  # it asks again what it leaves open
                self._update_objective()
                self.state, self.cause = "running", None
                self.heard = set()
            case ev.Settled():
                self._settle(event)
            case ev.Asked():
                self.questions[event.setting] = event.text
                self._update_objective()
            case ev.DriverStopped():
                self.interrupt()
                self.state, self.cause = event.state, event.cause
            case ev.ClusterSeen():
                self.clusters.append(event)
                self.cluster_starts.append((len(self.drivers) - 1, self.time_used))
            case ev.WarmStarted():
                self.warm.append(event)
            case ev.PriorAdded():
                self.prior.append(event)
            case ev.UnusedParametersFound():
                self.find_unused_parameters = True
            case ev.OwnPathNeeded():
                self.own_keys.append(event.key)
            case ev.Warned():
                self.warned.append(ev.Caveat(kind=event.kind, text=event.text))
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
            self._add_report(report)
        self.time_used, self.updated = used, updated

    def interrupt(self) -> None:
        """Note that the driver is gone: whatever it was running ended with its last record."""
        if self.state == "running":
            self.state = "interrupted"
            for trial in self.trials:
                if trial.attempts and (attempt := trial.attempts[-1]).ended is None:
                    self.left_on |= {worker.host for worker in attempt.workers if worker.host}
                self._close_attempt(trial, None)

    def _changing(self, number: int) -> Trial:
        """Give a trial that is about to change in a way that may bear on the ranking."""
        trial = self.trials[number]
        self.study.changed(trial.point)
        return trial

    def _create(self, event: ev.TrialCreated) -> None:
        trial = Trial(event.trial, event.params, event.seed, objective=self.objective)
        trial.first, trial.repeat, trial.extra = event.point, event.repeat, event.extra
        trial.baseline, trial.added, trial.leader = event.baseline, event.added, event.leader
        self.study.add(trial)
        self.added += [trial.number] * event.added

    def _raise_repeats(self, event: ev.RepeatsRaised) -> None:
        study = self.study
        ended = (p.number for p in study.points() if all(run.finished for run in p.runs))
        study.dropped.update({n: "race" for n in ended if n not in study.dropped})
        study.confirmed = set(event.points)
        for number in event.points:
            study.dropped.pop(number, None)
        if event.repeat is not None:
            for trial in self.trials:
                trial.repeat = event.repeat
        study.rescore(self.objective)

    def _reset(self, old: Trial, keep: bool) -> None:
        if old.status == "completed":
            self.completed.remove(old.number)
        trial = Trial(old.number, old.params, old.seed, objective=self.objective)
        trial.attempts, trial.baseline, trial.added = old.attempts, old.baseline, old.added
        trial.first, trial.repeat, trial.extra = old.first, old.repeat, old.extra
        trial.afresh, trial.leader, trial.resources = not keep, old.leader, old.resources
        if keep and old.reports:
            trial.status, trial.reports = "interrupted", old.reports
            trial.resume_point, trial.failed_with = old.resume_point, old.failed_with
            if old.errors or old.reported_in == len(old.attempts):
                trial.failed_with = old.errors[-1].cause if old.errors else old.cause
        self.trials[old.number] = trial
        self.failed.discard(old.number)
        self.unchecked = [number for number in self.unchecked if number != old.number]

    def _close_attempt(self, trial: Trial, cause: str | None) -> None:
        if trial.attempts and (attempt := trial.attempts[-1]).ended is None:
            attempt.ended, attempt.until, attempt.cause = self.updated, self.time_used, cause
        if trial.status == "running":
            self._changing(trial.number).status = "interrupted"

    def _add_report(self, report: ev.Reported) -> None:
        trial = self._changing(report.trial)
        if trial.reports and trial.reports[-1].step >= report.step:
            self.own_reports |= bool(trial.reports[-1].source and not report.source)
        trial.add_report(report)
        trial.reported_in = len(trial.attempts)
        self.heard.add(trial.number)
        if report.fit > self.most_fits:
            self.most_fits = report.fit

    def _end(self, trial: Trial, event: ev.TrialEnded) -> None:
        if trial.status == "completed":  # a later trial has shown that it was not
            self.completed.remove(trial.number)
        trial.status, trial.reason, trial.cause = event.status, event.reason, event.cause
        trial.returned, trial.final = event.returned, event.final
        trial.final_steps = event.final_steps
        self.endings += 1
        self._rest(trial)
        (self.failed.add if trial.can_be_retried else self.failed.discard)(trial.number)
        if event.unchecked:
            self.unchecked.append(trial.number)
        elif trial.number in self.unchecked:  # a later trial has shown that it had trained
            self.unchecked.remove(trial.number)
        if event.status == "completed":
            self.completed.append(trial.number)
            self.longest = max(self.longest, trial.reports[-1].step if trial.reports else 0)

    def _rest(self, trial: Trial) -> None:
        self.rested.pop(trial.point, None)
        self.rested[trial.point] = self.updated

    def _settle(self, event: ev.Settled) -> None:
        known = self.settled
        given = {k: v for k, v in structs.asdict(event).items() if v is not None}
        given["directions"] = known.directions | event.directions
        self.settled = structs.replace(known, **given)
        self.own_reports |= event.own_reports
        self._update_objective()

    def _update_objective(self) -> None:
        objective = objective_of(self.driver, self.settled, bool(self.questions))
        if objective != self.objective:
            self.study.rescore(objective)
