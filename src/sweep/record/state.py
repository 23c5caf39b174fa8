"""A sweep's state: a fold over its journal."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from sweep.errors import UsageError
from sweep.objective import Objective, may_return_score
from sweep.objective.results import PointResult, front, ranked, result_of
from sweep.record import events as ev
from sweep.record.trial import Attempt, Trial

__all__ = ["Attempt", "Result", "SweepState", "Trial"]
Result = PointResult[Trial]


@dataclass
class SweepState:
    drivers: list[ev.DriverStarted] = field(default_factory=list)
    clusters: list[ev.ClusterSeen] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # indexed by number
    points: dict[int, list[int]] = field(default_factory=dict)  # their trials, by the first
    dropped: set[int] = field(default_factory=set)  # points that get no more repeats
    confirmed: set[int] = field(default_factory=set)  # points that get all of them
    added: list[int] = field(default_factory=list)  # the trials that the user has asked for
    requests: set[str] = field(default_factory=set)  # that have been carried out
    changes: list[ev.Changed] = field(default_factory=list)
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
    _results: dict[int, Result] = field(default_factory=dict, compare=False, repr=False)

    @property
    def driver(self) -> ev.DriverStarted:
        return self.drivers[-1]

    @property
    def warnings(self) -> list[ev.Doubt]:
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

    def result(self, point: int) -> Result:
        if point not in self._results:
            runs = [self.trials[number] for number in self.points[point]]
            self._results[point] = result_of(self.objective, runs)
        return self._results[point]

    def results(self) -> list[Result]:
        return [self.result(point) for point in self.points]

    def ranking(self) -> list[Trial]:
        """Sort the trials that can win, best first. With repeats, one stands for each point."""
        if self.objective.plain:
            return self.objective.ranking(self.trials)
        return [result.trial for result in ranked(self.objective, self.results())]

    def front(self) -> list[Trial]:
        """List the best trade-offs between several objectives, in the order of the first."""
        results = self.results() if self.objective.others else []
        return [result.trial for result in front(self.objective, results)]

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ranking()), None)

    @property
    def scored(self) -> bool:
        """Whether any trial has a sound score, be it one that cannot win."""
        return any(map(self.objective.can_win, self.trials))

    def may_complete(self, point: int) -> bool:
        """Say whether a point has, or may yet get, a score from each of its repeats."""
        runs = (self.trials[number] for number in self.points[point])
        spoilt = any(run.finished and run.status != "completed" for run in runs)
        return not (spoilt or point in self.dropped)

    def missing_repeats(self, point: int) -> list[int]:
        """List the repeats that a point is yet to start."""
        runs = [self.trials[number].repeat for number in self.points[point]]
        missing = [repeat for repeat in range(self.objective.repeats) if repeat not in runs]
        return missing if missing and self.may_complete(point) else []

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
                self._create(event)
            case ev.Filled():
                self.trials[event.trial].params = self.trials[event.trial].params | event.params
            case ev.PointDropped():
                self.dropped.add(event.trial)
            case ev.RepeatsRaised():
                self._raise_repeats(event)
            case ev.Requested():
                self.requests.add(event.name)
            case ev.Changed():
                self.changes.append(event)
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
        if self._results and hasattr(event, "trial"):
            self._results.pop(self.trials[event.trial].point, None)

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
            self.state, self._results = "interrupted", {}
            for trial in self.trials:
                if trial.attempts and (attempt := trial.attempts[-1]).ended is None:
                    self.left_on |= {worker.host for worker in attempt.workers if worker.host}
                self._close_attempt(trial, None)

    def _create(self, event: ev.TrialCreated) -> None:
        trial = Trial(event.trial, event.params, event.seed, baseline=event.baseline)
        trial.first, trial.repeat, trial.extra = event.point, event.repeat, event.extra
        trial.added = event.added
        self.trials.append(trial)
        self.points.setdefault(trial.point, []).append(trial.number)
        self.added += [trial.number] * event.added

    def _raise_repeats(self, event: ev.RepeatsRaised) -> None:
        self.dropped |= {r.trial.number for r in self.results() if all(t.finished for t in r.runs)}
        self.dropped -= set(event.points)
        self.confirmed, self._results = set(event.points), {}
        if event.repeat is not None:
            for trial in self.trials:
                trial.repeat = event.repeat

    def _reset(self, old: Trial, keep: bool) -> None:
        self.trials[old.number] = trial = Trial(old.number, old.params, old.seed)
        trial.attempts, trial.baseline, trial.added = old.attempts, old.baseline, old.added
        trial.first, trial.repeat, trial.extra = old.first, old.repeat, old.extra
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
        if self._results:
            self._results.pop(trial.point, None)
        if objective.rescores(report, trial.score, trial.best_report):
            trial.score, trial.best_report = objective.value(report), report

    def _end(self, trial: Trial, event: ev.TrialEnded) -> None:
        trial.status, trial.cause, trial.shelved = event.status, event.cause, event.shelved
        trial.returned, trial.final, trial.ran_out = event.returned, event.final, event.ran_out
        trial.stopped = event.stopped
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
        objective = Objective(
            driver.metric,
            driver.direction,
            driver.score,
            others=driver.others,
            constraints=driver.constraints,
            repeats=driver.repeats,
        ).settled(self.returns)
        if objective != self.objective:
            self.objective, self._results = objective, {}
            for trial in self.trials:
                trial.rescore(objective)
