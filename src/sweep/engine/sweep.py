"""A running sweep: hands out trials, and turns their news into records and verdicts."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from sweep.config.job import Job
from sweep.engine.proposals import Proposals, curve, running_seconds
from sweep.engine.thinker import Thinker
from sweep.engine.watch import Health, Pace
from sweep.errors import SweepError, UsageError
from sweep.placement.model import Plan
from sweep.placement.verify import violation
from sweep.record import events as ev
from sweep.record.checkpoints import Janitor
from sweep.record.folder import DiskFull
from sweep.record.journal import Journal
from sweep.record.state import SweepState, Trial
from sweep.search.pruners import make_pruner
from sweep.trial import messages as m

_HEARTBEAT = 10.0
_SAY_SILENT_AFTER = 1800.0


class Observer(Protocol):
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


class Sweep:
    def __init__(
        self,
        job: Job,
        journal: Journal,
        plan: Plan,
        thinker: Thinker,
        observer: Observer,
        logical_gpus: bool = False,
        libraries: tuple[str, ...] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings, self.libraries = job.settings, libraries
        self._job, self._journal, self._state = job, journal, journal.state
        self._observer, self._clock, self._logical_gpus = observer, clock, logical_gpus
        self._options, self._metric = job.settings.sweep, journal.state.driver.metric
        self._variables = {n: os.environ[n] for n in job.environment_names if n in os.environ}
        self._janitor = Janitor(journal.folder)
        self._proposals = Proposals(self._state, thinker, timed=self._options.max_time is not None)
        self._pace = Pace(self._options)
        self._health = Health(
            self._metric, self._options.max_initial_failures, scored=self._state.best is not None
        )
        self._pruner = make_pruner(job.settings.pruner)
        for trial in self._state.trials:
            for step, score in curve(self._state, trial):
                self._pruner.record(trial.number, step, self._state.loss(score))
        self._queue = [trial.number for trial in self._state.trials if not trial.finished]
        self._runs: dict[int, _Run] = {}
        self._scoreless_setups = 0
        self._janitor.tidy_all(self._state)
        self.see_plan(plan)
        if not self._queue and self._budget_left:
            self._proposals.prepare(clock())

    @property
    def slots_wanted(self) -> int:
        waiting = 0 if self._health.doubtful else len(self._queue) + self._budget_left
        return len(self._runs) + waiting

    @property
    def out_of_time(self) -> bool:
        used = self._state.time_used + self._clock() - self._state.updated
        return self._options.max_time is not None and used >= self._options.max_time

    @property
    def exhausted(self) -> bool:
        return self._proposals.exhausted

    @property
    def over(self) -> bool:
        return self.slots_wanted == 0 or self.out_of_time

    def conclude(self) -> None:
        """Raises if the sweep, now over, has nothing to show."""
        if self._health.doubtful or (self._state.best is None and self._health.failures):
            raise SweepError(self._health.diagnosis())
        if self._state.best is None:
            raise SweepError(f"No trial ended with a finite {self._metric}.")

    def tick(self) -> None:
        if self._clock() - self._state.updated > _HEARTBEAT:
            self._record(ev.Heartbeat(time=self._clock()))
        self._observer.tick(self._state)

    def see_plan(self, plan: Plan) -> None:
        self._plan = plan
        nodes = [ev.NodeSeen(n.id, n.name, n.cpus, n.gpus) for n in plan.nodes if n.live]
        self._record(ev.ClusterSeen(nodes, plan.concurrency, plan.shape.cpus, time=self._clock()))

    def assign(self) -> m.Assignment | None:
        """Work for a free slot: an unfinished trial, else a new one if the searcher is ready."""
        if self._health.doubtful or not (self._queue or self._create_trial()):
            return None
        trial = self._state.trials[self._queue.pop(0)]
        point, shape, cluster = trial.resume_point, self._plan.shape, self.settings.cluster
        if point and not self._journal.folder.exists(point.checkpoint or ""):
            self._observer.notice(f"Trial {trial.number} starts over: {point.checkpoint} is gone.")
            point = None
        find_unused = self._options.find_unused_parameters
        assignment = m.Assignment(
            job=self._job,
            location=self._journal.folder.location,
            mode=self._plan.mode,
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
        )
        self._runs[trial.number] = _Run(assignment)
        return assignment

    def hear(self, number: int, message: m.News) -> m.Verdict | None:
        """Whatever is answered has been made durable first."""
        run, trial = self._runs[number], self._state.trials[number]
        match message:
            case m.Printed(lines):
                for line in lines:
                    self._observer.output(number, line)
            case m.Started(workers):
                return self._start(run, workers)
            case m.Step():
                return self._step(run, trial, message)
            case m.Outcome():
                self._settle(run, trial, message)
            case m.Released():
                self._release(run, trial)
        return None

    def lose(self, number: int | None, outcome: m.Outcome) -> None:
        """A slot's supervisor is gone, and the attempt with it if there was one."""
        if number is None:
            self._scoreless_setups += 1
            if self._scoreless_setups > 3 * (self._options.retries + self._plan.concurrency):
                raise SweepError(f"Ray keeps failing to start a worker.\n{outcome.traceback}")
            return
        if self._runs[number].outcome is None:
            self.hear(number, outcome)
        self.hear(number, m.Released())

    def must_halt(self, number: int) -> bool:
        run, trial, now = self._runs[number], self._state.trials[number], self._clock()
        if run.heard is None or trial.finished:
            return False
        if cause := self._pace.overdue(running_seconds(trial, now), now - run.heard):
            self._end(trial, "timed_out", cause)
            return True
        if now - run.heard > _SAY_SILENT_AFTER and not run.said_silent:
            run.said_silent = True
            self._observer.notice(
                f"Trial {number} has not reported for {(now - run.heard) / 60:.0f} minutes. "
                "sweep.stall_timeout ends such trials."
            )
        return False

    @property
    def _budget_left(self) -> int:
        return 0 if self.exhausted else max(0, self._options.trials - len(self._state.trials))

    def _create_trial(self) -> bool:
        if not self._budget_left or (params := self._proposals.take(self._clock())) is None:
            return False
        number = len(self._state.trials)
        seed = trial_seed(self._options.seed, number)
        self._record(ev.TrialCreated(number, params, seed, time=self._clock()))
        self._queue.append(number)
        # With one slot it would not know the last result, and a resumed sweep would differ.
        if self._plan.concurrency > 1 and self._budget_left:
            self._proposals.prefetch(self._clock())
        return True

    def _start(self, run: _Run, workers: list[ev.Worker]) -> m.Verdict:
        others = [worker for other in self._runs.values() for worker in other.workers]
        number, run.workers, run.heard = run.assignment.number, workers, self._clock()
        self._record(ev.AttemptStarted(number, run.assignment.step, workers, time=run.heard))
        self._scoreless_setups = 0
        if broken := violation(self._plan, workers, others):
            raise SweepError(f"Trial {number} was not placed as promised. {broken}")
        return m.Verdict(go_on=True)

    def _step(self, run: _Run, trial: Trial, step: m.Step) -> m.Verdict:
        if trial.finished:
            return m.Verdict(go_on=False)
        now = self._clock()
        self._pace.note_gap(now - (run.heard or now))
        run.heard = now
        self._report(
            trial,
            ev.Reported(
                trial.number, step.step, step.metrics, step.checkpoint, step.last, time=now
            ),
        )
        return m.Verdict(go_on=not trial.finished)

    def _report(self, trial: Trial, report: ev.Reported) -> None:
        if (score := report.metrics.get(self._metric)) is not None:
            self._health.scored = True
            self._pruner.record(trial.number, report.step, self._state.loss(score))
        if ending := self._verdict(report):
            self._end(trial, *ending, along_with=report)
        else:
            self._record(report)

    def _verdict(self, report: ev.Reported) -> tuple[ev.Ending, str | None] | None:
        names = list(report.metrics)
        if self._metric not in names:
            if self._options.metric and self._health.is_misspelt(names):
                return "failed", self._missing_metric(names)
        elif report.metrics[self._metric] is None:
            return "diverged", f"{self._metric} is NaN or infinite at step {report.step}"
        if report.last:
            return None
        if report.step >= (self.settings.pruner.max_steps or math.inf):
            return ("completed", None) if self._options.metric else None
        if self._options.metric and self._pruner.should_stop(report.trial, report.step):
            return "pruned", None
        return None

    def _settle(self, run: _Run, trial: Trial, outcome: m.Outcome) -> None:
        run.outcome, run.heard = outcome, None
        self.libraries = tuple(dict.fromkeys(self.libraries + outcome.libraries))
        if outcome.kind == "misconfigured":
            raise UsageError(outcome.cause or "")
        if outcome.kind == "disk_full":
            raise DiskFull(f"The disk is full. Trial {trial.number} met: {outcome.cause}")
        if trial.finished:
            return
        if outcome.kind == "returned":
            self._complete(trial, outcome.returned)
        elif outcome.kind == "lost":
            if trial.losses >= self._options.retries:
                cause = f"{outcome.cause}, after {trial.losses} retries (sweep.retries)"
                self._end(trial, "failed", cause, outcome.traceback)
        elif outcome.kind == "unused_parameters" and self._may_look_for_unused(run):
            if not self._state.find_unused_parameters:
                self._record(ev.UnusedParametersFound(time=self._clock()))
                self._observer.notice(
                    "The model leaves some parameters unused, so DDP now runs with "
                    f"find_unused_parameters=True. Trial {trial.number} is retried."
                )
        else:
            self._end(trial, "failed", outcome.cause, outcome.traceback)

    def _may_look_for_unused(self, run: _Run) -> bool:
        auto = self._options.find_unused_parameters == "auto"
        return auto and not run.assignment.find_unused_parameters

    def _complete(self, trial: Trial, returned: float | ev.Metrics | None) -> None:
        last = trial.reports[-1] if trial.reports else None
        if isinstance(returned, float) and (last is None or not self._options.metric):
            returned = {self._metric: returned if math.isfinite(returned) else None}
        if isinstance(returned, dict) and (trial.score is None or not self._options.metric):
            # It belongs to the last step and its checkpoint, if there were any.
            step, metrics = (last.step, last.metrics | returned) if last else (1, returned)
            checkpoint = last.checkpoint if last else None
            self._report(
                trial,
                ev.Reported(trial.number, step, metrics, checkpoint, True, time=self._clock()),
            )
        if trial.finished:
            return
        if trial.score is not None:
            self._end(trial, "completed")
        elif names := sorted({name for report in trial.reports for name in report.metrics}):
            self._end(trial, "failed", self._missing_metric(names))
        else:
            self._end(trial, "failed", f"The task neither reported nor returned {self._metric}")

    def _missing_metric(self, names: list[str]) -> str:
        self._health.note_missing_metric(names)
        return f"{self._metric} was not logged; these were: {', '.join(names)}"[:500]

    def _release(self, run: _Run, trial: Trial) -> None:
        del self._runs[trial.number]
        retry = not trial.finished
        lost = retry and run.outcome is not None and run.outcome.kind == "lost"
        cause = run.outcome.cause if run.outcome and retry else None
        self._record(ev.AttemptEnded(trial.number, lost, cause, time=self._clock()))
        if retry:
            self._queue.insert(0, trial.number)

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
            self._observer.event(event, self._state)
        if (number := getattr(events[-1], "trial", None)) is not None:
            self._proposals.note(number)
            self._janitor.tidy(self._state, number)


def trial_seed(sweep_seed: int, number: int) -> int:
    return (sweep_seed * 100_003 + number) % 2**31
