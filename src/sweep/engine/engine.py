"""Journals and applies a scheduler's decisions, and turns the trials' news into records."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from sweep.config.job import Job
from sweep.engine.completion import completion, is_short, logged_names
from sweep.engine.warner import Warner
from sweep.engine.watch import Health, Timeouts
from sweep.errors import SweepError, UsageError
from sweep.objective import Objective
from sweep.placement.model import Plan
from sweep.placement.verify import violation
from sweep.record import events as ev
from sweep.record.checkpoints import CheckpointCleaner
from sweep.record.folder import DiskFull
from sweep.record.journal import Journal
from sweep.record.state import SweepState, Trial
from sweep.schedule.base import Continue, Scheduler, Start, State
from sweep.trial import messages as m

_HEARTBEAT = 10.0
_SAY_SILENT_AFTER = 1800.0


class Observer(Protocol):
    """Shows a running sweep to the user."""

    def notice(self, text: str) -> None: ...
    def output(self, trial_number: int, line: str) -> None: ...
    def event(self, event: ev.Event, state: SweepState) -> None: ...
    def tick(self, state: SweepState) -> None: ...


@dataclass
class _Run:
    """An attempt in progress."""

    assignment: m.Assignment
    workers: list[ev.Worker] = field(default_factory=list)
    heard: float | None = None  # its start or last report; None while no limit applies
    outcome: m.Outcome | None = None
    said_silent: bool = False
    reported: bool = False
    paused: bool = False  # the scheduler has told it to give up its slot


class Engine:
    """Runs one sweep. It is told what trials say, and starts no process itself."""

    def __init__(
        self,
        job: Job,
        journal: Journal,
        plan: Plan,
        scheduler: Scheduler,
        observer: Observer,
        logical_gpus: bool = False,
        libraries: tuple[str, ...] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings, self.libraries = job.settings, libraries
        self._job, self._journal, self._state = job, journal, journal.state
        self.observer, self._clock, self._logical_gpus = observer, clock, logical_gpus
        self._options, self._objective = job.settings.sweep, Objective.of(job)
        self._variables = {n: os.environ[n] for n in job.environment_names if n in os.environ}
        self._cleaner = CheckpointCleaner(journal.folder)
        self._scheduler = scheduler
        self._timeouts = Timeouts(self._options)
        self._health = Health(
            self._objective.metric,
            self._options.max_initial_failures,
            scored=self._state.best is not None,
        )
        self._waiting = [trial.number for trial in self._state.trials if not trial.finished]
        self._runs: dict[int, _Run] = {}
        self._failed_starts = 0
        self.warner = Warner(job, self._state, self._record, clock)
        self._set_aside: dict[int, str] = {}  # by trial: the output folder to clear for a retry
        self._cleaner.tidy_all(self._state)
        self.set_plan(plan)

    @property
    def slots_wanted(self) -> int:
        more = 0 if self._health.doubtful else self._scheduler.demand(self._scheduler_state())
        return len(self._runs) + more

    @property
    def out_of_time(self) -> bool:
        used = self._state.time_used + self._clock() - self._state.updated
        return self._options.max_time is not None and used >= self._options.max_time

    @property
    def exhausted(self) -> bool:
        """Whether the scheduler has nothing more to try, though the budget allows more."""
        budget_left = len(self._state.trials) < self._options.trials
        return budget_left and not self._scheduler.demand(self._scheduler_state())

    @property
    def over(self) -> bool:
        return self.slots_wanted == 0 or self.out_of_time

    def conclude(self) -> None:
        """Raise an error if the sweep, now over, has nothing to show."""
        if self._health.doubtful or (self._state.best is None and self._health.failures):
            raise SweepError(self._health.diagnosis())
        if self._state.best is None:
            raise SweepError(f"No trial ended with a finite {self._objective.metric}.")

    def tick(self) -> None:
        self.warner.tick()
        if self._clock() - self._state.updated > _HEARTBEAT:
            self._record(ev.Heartbeat(time=self._clock()))
        self.observer.tick(self._state)

    def set_plan(self, plan: Plan) -> None:
        self.plan = plan
        nodes = [ev.NodeSeen(n.id, n.name, n.cpus, n.gpus) for n in plan.nodes if n.live]
        self._record(ev.ClusterSeen(nodes, plan.concurrency, plan.shape.cpus, time=self._clock()))

    def assign(self) -> m.Assignment | None:
        """Give a free slot the work that the scheduler chooses, if it has any now."""
        if self._health.doubtful or (trial := self._next_trial()) is None:
            return None
        point, shape, cluster = trial.resume_point, self.plan.shape, self.settings.cluster
        if point and not self._journal.folder.exists(point.checkpoint or ""):
            self.observer.notice(f"Trial {trial.number} starts over: {point.checkpoint} is gone.")
            point = None
        find_unused = self._options.find_unused_parameters
        assignment = m.Assignment(
            job=self._job,
            location=self._journal.folder.location,
            mode=self.plan.mode,
            metric=self._options.metric,
            number=trial.number,
            params=trial.params,
            seed=trial.seed,
            attempt=len(trial.attempts) + 1,
            step=point.step if point else 0,
            checkpoint=point.checkpoint if point else None,
            workers=shape.workers,
            cpus=shape.cpus,
            gpus=shape.gpus,
            logical_gpus=self._logical_gpus,
            find_unused_parameters=(
                self._state.find_unused_parameters if find_unused == "auto" else find_unused
            ),
            echo=self._options.echo,
            interface=cluster.interface,
            rendezvous_timeout=cluster.rendezvous_timeout,
            variables=self._variables,
            libraries=self.libraries,
            set_aside=self._set_aside.pop(trial.number, None),
        )
        self._runs[trial.number] = _Run(assignment)
        return assignment

    def hear(self, number: int, message: m.News) -> m.Verdict | None:
        """Act on a message of a running trial. Whatever is answered is durable first."""
        run, trial = self._runs[number], self._state.trials[number]
        match message:
            case m.Printed(lines):
                for line in lines:
                    self.observer.output(number, line)
            case m.Started(workers):
                return self._start(run, workers)
            case m.Step():
                return self._step(run, trial, message)
            case m.Warned(kind, text):
                self.warner.warn(kind, text)
            case m.Wrote(files):
                self.warner.wrote(number, files)
            case m.Outcome():
                self._settle(run, trial, message)
            case m.Released():
                self._release(run, trial)
        return None

    def lose(self, number: int | None, outcome: m.Outcome) -> None:
        """Record that a slot's supervisor is gone, with its trial's attempt if it had one."""
        if number is None:
            self._failed_starts += 1
            if self._failed_starts > 3 * (self._options.retries + self.plan.concurrency):
                raise SweepError(f"Ray keeps failing to start a worker.\n{outcome.traceback}")
            return
        if self._runs[number].outcome is None:
            self.hear(number, outcome)
        self.hear(number, m.Released())

    def must_halt(self, number: int) -> bool:
        """Time a trial out if it is overdue, and say whether that happened."""
        run, trial, now = self._runs[number], self._state.trials[number], self._clock()
        if run.heard is None or trial.finished:
            return False
        if cause := self._timeouts.overdue(trial.running_seconds(now), now - run.heard):
            self._end(trial, "timed_out", cause)
            return True
        if now - run.heard > _SAY_SILENT_AFTER and not run.said_silent:
            run.said_silent = True
            self.observer.notice(
                f"Trial {number} has not reported for {(now - run.heard) / 60:.0f} minutes. "
                "sweep.stall_timeout ends such trials."
            )
        return False

    def _scheduler_state(self) -> State:
        return State(self._state, self._waiting, self.plan.concurrency, self._clock())

    def _next_trial(self) -> Trial | None:
        match self._scheduler.next(self._scheduler_state()):
            case Start(params):
                number = len(self._state.trials)
                seed = trial_seed(self._options.seed, number)
                self._record(ev.TrialCreated(number, params, seed, time=self._clock()))
            case Continue(number):
                self._waiting.remove(number)
            case _:
                return None
        return self._state.trials[number]

    def _start(self, run: _Run, workers: list[ev.Worker]) -> m.Verdict:
        others = [worker for other in self._runs.values() for worker in other.workers]
        number, run.workers, run.heard = run.assignment.number, workers, self._clock()
        self._record(ev.AttemptStarted(number, run.assignment.step, workers, time=run.heard))
        self._failed_starts = 0
        self.warner.started(number)
        if broken := violation(self.plan, workers, others):
            raise SweepError(f"Trial {number} was not placed as promised. {broken}")
        return m.Verdict(go_on=True)

    def _step(self, run: _Run, trial: Trial, step: m.Step) -> m.Verdict:
        if not (trial.finished or run.paused):
            now = self._clock()
            self._timeouts.note_gap(now - (run.heard or now))
            run.heard, run.reported = now, True
            self.warner.check_direction(step.maximised, self._objective.metric)
            report = ev.Reported(
                trial.number, step.step, step.metrics, step.checkpoint, step.last, time=now
            )
            if self._job.rules > 1:
                report.fit, report.progress = _fit(trial, step), step.progress
            self._report(run, trial, report)
        return m.Verdict(go_on=not (trial.finished or run.paused))

    def _report(self, run: _Run, trial: Trial, report: ev.Reported) -> None:
        """Journal a report, together with the end of its trial if it leads to one."""
        objective = self._objective
        self._health.scored |= objective.rescores(report, None)
        absent = objective.metric not in report.metrics and objective.score != "returned"
        if absent and (hint := self._health.spelling_hint(list(report.metrics))):
            self.observer.notice(hint)
        if cause := objective.divergence(report, trial.reports):
            return self._end(trial, "diverged", cause, along_with=report)
        decision = self._scheduler.judge(self._scheduler_state(), report)
        if report.last or objective.from_return:  # it is about to end, or has yet to be scored
            self._record(report)
        elif report.step >= (self.settings.pruner.max_steps or math.inf):
            self._complete(trial, m.Outcome("returned"), along_with=report)
        elif decision == "stop":
            self._end(trial, "pruned", along_with=report)
        else:
            self._record(report)
            run.paused = decision == "pause"

    def _settle(self, run: _Run, trial: Trial, outcome: m.Outcome) -> None:
        run.outcome, run.heard = outcome, None
        self.libraries = tuple(dict.fromkeys(self.libraries + outcome.libraries))
        if outcome.kind == "misconfigured":
            raise UsageError(outcome.cause or "")
        if outcome.kind == "disk_full":
            raise DiskFull(f"The disk is full. Trial {trial.number} met: {outcome.cause}")
        if trial.finished or run.paused:
            return
        # A return with a cause is `os._exit(0)`, which libraries also call in mid-training.
        expected = self._state.longest or self._job.last_step_hint or 0
        broke_off = outcome.cause and (not trial.reports or is_short(trial, expected))
        if outcome.kind == "returned" and not broke_off:
            self._complete(trial, outcome)
        elif outcome.kind == "lost":
            if trial.lost_attempts >= self._options.retries:
                cause = f"{outcome.cause}, after {trial.lost_attempts} retries (sweep.retries)"
                self._end(trial, "failed", cause, outcome.traceback)
        elif outcome.kind == "unused_parameters" and self._may_look_for_unused(run):
            if not self._state.find_unused_parameters:
                self._record(ev.UnusedParametersFound(time=self._clock()))
                self.observer.notice(
                    "The model leaves some parameters unused, so DDP now runs with "
                    f"find_unused_parameters=True. Trial {trial.number} is retried."
                )
        elif outcome.used_output and not (run.reported or run.assignment.set_aside):
            self._set_aside[trial.number] = outcome.used_output
            self.observer.notice(
                f"Trial {trial.number} failed as it resumed ({outcome.cause}). It is tried once "
                "more, with the earlier files of its output folder moved aside."
            )
        else:
            self._end(trial, "failed", outcome.cause, outcome.traceback)

    def _may_look_for_unused(self, run: _Run) -> bool:
        auto = self._options.find_unused_parameters == "auto"
        return auto and not run.assignment.find_unused_parameters

    def _complete(
        self, trial: Trial, outcome: m.Outcome, along_with: ev.Reported | None = None
    ) -> None:
        objective, metric = self._objective, self._objective.metric
        whole = replace(trial, reports=[*trial.reports, along_with]) if along_with else trial
        report, ended = completion(
            objective, whole, outcome, self._clock(), self._journal.folder.exists
        )
        if self._job.rules == 1:
            ended.returned = None
        if ended.status == "failed":
            names = logged_names(whole, outcome)
            if objective.score == "returned" and not isinstance(outcome.returned, dict):
                ended.cause = "The task returned no number, and its return value is the score"
            elif outcome.unscored or not names:
                ended.cause = outcome.unscored or f"The task neither reported nor returned {metric}"
            else:
                self._health.note_missing_metric(names)
                ended.cause = f"{metric} was not logged; these were: {', '.join(names)}"[:500]
        elif returned := ended.returned:
            self.warner.check_direction(outcome.maximised, metric)
            if objective.from_return and returned.source and not returned.value.is_integer():
                self.warner.check_direction(outcome.maximised, returned.source)
        self._record(*filter(None, (along_with, report)), ended)
        self._health.scored |= objective.can_win(trial)
        if ended.status == "failed":
            self._health.note_failure(trial, None)

    def _release(self, run: _Run, trial: Trial) -> None:
        del self._runs[trial.number]
        self.warner.released(trial.number)
        retry = not trial.finished
        lost = retry and run.outcome is not None and run.outcome.kind == "lost"
        cause = run.outcome.cause if run.outcome and retry else None
        self._record(ev.AttemptEnded(trial.number, lost, cause, time=self._clock()))
        if retry:
            self._waiting.insert(0, trial.number)

    def _end(
        self,
        trial: Trial,
        status: ev.Ending,
        cause: str | None = None,
        traceback: str | None = None,
        along_with: ev.Reported | None = None,
    ) -> None:
        ended = ev.TrialEnded(trial.number, status, cause, time=self._clock())
        self._record(*([along_with] if along_with else []), ended)
        if status in ("failed", "timed_out"):
            self._health.note_failure(trial, traceback)

    def _record(self, *events: ev.Event) -> None:
        self._journal.append(*events)
        for event in events:
            self.observer.event(event, self._state)
        if (number := getattr(events[-1], "trial", None)) is not None:
            self._cleaner.tidy(self._state, number)


def _fit(trial: Trial, step: m.Step) -> int:
    """Number the fit that a step belongs to. In plain code, its counters show a new one."""
    previous = next((report for report in reversed(trial.reports) if report.step < step.step), None)
    if previous is None or step.fit is not None:
        return max(step.fit or 0, previous.fit if previous else 0)
    before = previous.metrics | {"progress": previous.progress}
    now = step.metrics | {"progress": step.progress}

    def change(name: str) -> float:
        old, new = before.get(name), now.get(name)
        return 0 if old is None or new is None else new - old

    again = previous.progress == step.progress == 1
    return previous.fit + bool(
        again or change("fold") or min(map(change, ("epoch", "progress"))) < 0
    )


def trial_seed(sweep_seed: int, number: int) -> int:
    return (sweep_seed * 100_003 + number) % 2**31
