"""Journals and applies a policy's decisions, and turns the trials' news into records."""

import math
from collections import ChainMap
from dataclasses import replace
from typing import Any

from sweep.config.job import Job
from sweep.engine.assignments import Assignments
from sweep.engine.attempts import Attempt
from sweep.engine.backlog import Backlog, Chosen
from sweep.engine.decisions import Decisions
from sweep.engine.endings import Endings
from sweep.engine.gpu_faults import GpuFaults
from sweep.engine.measures import check_names, way_to_a_winner, why_no_winner
from sweep.engine.memory import Memory
from sweep.engine.pausing import Pausing
from sweep.engine.planning import Planning
from sweep.engine.ports import Ports
from sweep.engine.recorder import Clocks, Observer, Recorder
from sweep.engine.settling import Settling
from sweep.engine.timeouts import Timeouts, longest_gap
from sweep.engine.verdicts import Verdicts
from sweep.engine.warning_log import WarningLog
from sweep.errors import Question, SweepError
from sweep.placement.model import Plan, Shape
from sweep.placement.verify import violation
from sweep.placement.wording import size
from sweep.policy.base import End, Policy
from sweep.policy.health import Health, worth_a_check
from sweep.processes.tree import FENCE
from sweep.record import budget
from sweep.record import events as ev
from sweep.record.journal import Journal
from sweep.record.state import Trial
from sweep.study.contenders import is_ahead
from sweep.text import resume_command
from sweep.trial import messages as m

_SAY_SILENT_AFTER = 1800.0
_HEARTBEAT = 7.5  # seconds
_STALL = 10.0  # seconds without an answer from the policy, after which chosen work comes first
_OVERTIME = 60.0  # beyond sweep.max_time, for checkpoints that are being stored


class Engine:
    """Runs one sweep. It is told what trials say, and starts no process itself.

    A running attempt is named by its assignment's `key`.
    """

    def __init__(
        self,
        job: Job,
        journal: Journal,
        plan: Plan,
        policy: Policy,
        observer: Observer,
        logical_gpus: bool = False,
        libraries: tuple[str, ...] = (),
        clocks: Clocks | None = None,
    ) -> None:
        self.settings, self.libraries, self.observer = job.settings, libraries, observer
        self._job = job
        self._state = state = journal.state
        self._options = options = job.settings.sweep
        self._recorder = recorder = Recorder(journal, observer, policy, clocks)
        self._record, self._now, self.awake = recorder.record, recorder.now, recorder.awake
        self.warnings = WarningLog(job, state, recorder.record, recorder.now)
        self._assignments = Assignments(job, journal.folder, state, logical_gpus, observer.notice)
        self._timeouts = Timeouts(options, longest_gap(state))
        self._memory = Memory(self.awake, self._now)
        self._ports = Ports(self.awake)
        self._health = health = Health(state, options.max_initial_failures, options.retries)
        self._settling = Settling(job, recorder)
        self._endings = Endings(job, recorder, health, self._settling)
        self._pausing = Pausing(job.settings.pruner, recorder)
        self._runs: dict[int, Attempt] = {}
        self.planning = planning = Planning(job, recorder, plan, logical_gpus)
        chosen: dict[int, Chosen] = {}
        running: ChainMap[int, Any] = ChainMap(self._runs, chosen)
        self.decisions = decisions = Decisions(
            job, recorder, policy, health, self._pausing, running, lambda: self.plan.concurrency
        )
        self.backlog = Backlog(chosen, state, decisions, planning, self._endings, self.awake)
        self._gpus = GpuFaults(
            recorder, planning, health, decisions, self._runs, self.warnings.warn
        )
        self._verdicts = Verdicts(recorder, policy, self._endings, self._pausing)
        self._asked_to_stop, self._target_reached = math.inf, False
        self._names_seen = state.objective.plain
        # An earlier driver's trials may yet run on a cut-off host. The journal cannot say how long
        # ago that driver ended: it may have been frozen, and clocks jump.
        wait = FENCE if state.left_on - {state.driver.host} else 0.0
        self._fenced = self.awake() + wait
        self._failed_starts, self._beat = 0, self.awake()
        self._settling.opened()
        self._endings.compare_lengths()
        self.decisions.review(queued=True)
        self._check_target()
        if wait and not self.over:
            observer.notice(f"Waiting {wait:g} s, in case a trial still runs on another host.")

    @property
    def plan(self) -> Plan:
        return self.planning.plan

    @property
    def demand(self) -> int:
        """The further trials that the policy could choose."""
        return self.decisions.demand

    @property
    def stalled(self) -> bool:
        """Whether the policy may be waiting for work that it has chosen, and that has no slot."""
        return bool(self.backlog.queue) and self.backlog.unanswered_for > _STALL

    @property
    def slots_wanted(self) -> int:
        wanted = len(self.backlog.queue) + len(self._runs) + self.demand
        return min(wanted, max(len(self._runs), self._memory.most_trials or wanted))

    @property
    def out_of_time(self) -> bool:
        return self._overtime >= 0

    @property
    def over(self) -> bool:
        cut_short = self.out_of_time or self._target_reached
        return self.slots_wanted == 0 or (cut_short and not self.is_storing(_OVERTIME))

    @property
    def end(self) -> End:
        """Why the sweep, now over, is."""
        end = End("target") if self._target_reached else self.decisions.end()
        return (
            End("time")
            if self.out_of_time and end.reason in ("budget", "space") and self.slots_wanted
            else end
        )

    def wind_down(self) -> None:
        """Take on no more work."""
        self._asked_to_stop = min(self._asked_to_stop, self.awake())

    def is_storing(self, patience: float) -> bool:
        """Say whether checkpoints are still worth waiting for, since winding down began."""
        storing = any(run.unstored and not run.outcome for run in self._runs.values())
        return storing and self._winding_down < patience

    def conclude(self) -> None:
        """Close the sweep, now over. Raises an error if it is broken or has nothing to show."""
        state, health, now = self._state, self._health, self._now()
        reason = self.end.reason
        if reason == "broken":
            error = health.why_broken()
            # In one append: a kill between two would leave a lone failure, and that one stands.
            if failed := [state.trials[number] for number in state.unchecked]:
                self._record(
                    *(ev.TrialReset(t.number, t.reason != "no_score", time=now) for t in failed)
                )
            raise error
        if reason == "hopeless":
            raise health.why_hopeless()
        if state.unchecked and not worth_a_check(state):
            self._record(ev.Checked(state.unchecked, time=now))
        self._pausing.shelve()
        self._settling.concluded()
        if state.best is None and not self._options.unranked:
            check_names(self._job, state)
            error, words = why_no_winner(state), way_to_a_winner(state)
            resume = resume_command(self._job.dir, *words)
            error.way_on = f"To try further: {resume}" if words else ""
            raise error

    def close(self) -> None:
        self._recorder.close()

    def tick(self) -> None:
        self.warnings.tick()
        self._gpus.tick()
        if self.planning.aside and not self._runs and (self.stalled or not self.demand):
            self._gpus.stop_if_stranded([each.shape for each in self.backlog.queue])
        now, awake = self._now(), self.awake()
        if awake - self._beat > _HEARTBEAT:
            self._beat = awake
            worked = {n: round(r.worked, 1) for n, r in self._runs.items() if r.worked and n >= 0}
            if worked or now - self._state.updated > _HEARTBEAT:
                spent = {n: s for n in worked if (s := self._runs[n].spent(awake))}
                self._record(ev.Heartbeat(worked, spent, time=now))
        self.observer.tick(self._state)

    def choose(self) -> bool:
        """Have the policy choose work before its slot is requested. Says whether it had any."""
        return self._takes_work and self.backlog.choose()

    def assign(self, shape: Shape | None = None) -> m.Assignment | None:
        """Give a free slot of this size its work, if there is any now."""
        if not (self._takes_work and (work := self.backlog.take(shape))):
            return None
        trial, make = self._state.trials[work.trial], self._assignments.make
        if work.check:
            self._health.checking = True
            self.observer.notice(
                f"Checking whether the last failures are due to their points: the point of trial "
                f"{trial.number} runs again, as far as its first report."
            )
            run = Attempt(make(trial, work.shape, self.libraries, probe=True), work.shape)
        else:
            restart = self._endings.restarts.get(trial.number)
            assignment = make(trial, work.shape, self.libraries, restart=restart)
            run = Attempt(assignment, work.shape, trial.worked, assigned=self.awake())
        self._runs[run.assignment.key] = run
        return run.assignment

    def hear(self, key: int, message: m.News) -> m.Verdict | None:
        """Act on a message of a running attempt. Whatever is answered is durable first."""
        run = self._runs[key]
        match message:
            case m.Usage(seconds, memory):
                run.worked, run.silent = run.worked + seconds, run.silent + seconds
                run.usage = message
                self._memory.note(key, memory)
            case m.Started(workers):
                return self._start(run, workers)
            case m.Released():
                self._release(run)
            case _ if run.assignment.probe:
                return self._hear_check(run, message)
            case m.Printed(lines):
                for line in lines:
                    self.observer.output(key, line)
            case m.Step():
                return self._step(run, self._state.trials[key], message)
            case m.Stored(step, path, files, cost, checksum):
                run.unstored.discard(step)
                run.cost = cost or run.cost
                if path and not (self._state.trials[key].finished or run.paused):
                    now = self._now()
                    self._record(ev.Checkpointed(key, step, path, files, checksum, time=now))
            case m.Warned(kind, text):
                self.warnings.warn(kind, text)
            case m.Outcome():
                self._settle(run, self._state.trials[key], message)
        return None

    def lose(self, key: int | None, outcome: m.Outcome) -> None:
        """Note that a slot's supervisor is gone. An attempt that it had is yet to be `Released`."""
        if key is not None:
            if self._runs[key].outcome is None:
                self.hear(key, outcome)
        elif not self._is_excused(None, outcome):
            self._failed_starts += 1
            if self._failed_starts > 3 * (self._options.retries + self.plan.concurrency):
                raise SweepError(f"Ray keeps failing to start a worker.\n{outcome.traceback}")

    def must_halt(self, key: int) -> m.Halt | None:
        """Time an attempt out if it is overdue. Gives the order that ends it, or a stopped one."""
        run = self._runs[key]
        trial, probe = self._state.trials[run.assignment.number], run.assignment.probe
        if trial.reason == "stopped" and not (probe or run.outcome):
            return m.Halt(stacks=False)
        if not run.workers or run.outcome or run.paused or (trial.finished and not probe):
            return None

        def may_win() -> bool:
            return not (probe or trial.reports) or is_ahead(self._state.study, trial.point)

        if cause := self._timeouts.overdue(run.worked, run.silent, may_win):
            if probe:
                self._hear_check(run, m.Outcome("failed", cause))
            else:
                self._endings.fail(trial, "timeout", m.Outcome("failed", cause))
                if not run.reported:
                    self._gpus.note_failure(run, cause)
            return m.Halt()
        if (silent := self.awake() - run.heard) > _SAY_SILENT_AFTER and not run.said_silent:
            run.said_silent = True
            self.observer.notice(
                f"Trial {trial.number} has not reported for {silent / 60:.0f} minutes. "
                "sweep.stall_timeout ends such trials."
            )
        return None

    def _check_target(self) -> None:
        """At the target, the trials that still train are interrupted, as when time is up."""
        trials = self._state.trials
        if (
            budget.target_reached(self._state)
            and all(trials[number].finished for number in self._state.added)
            and not any(trials[key].finished for key in self._runs if key >= 0)  # storing files
        ):
            self._target_reached = True
            self.wind_down()

    @property
    def _takes_work(self) -> bool:
        full = len(self._runs) >= (self._memory.most_trials or math.inf)
        return not full and self._winding_down < 0 and self.awake() >= self._fenced

    @property
    def _overtime(self) -> float:
        now, limit = self._now(), self._options.max_time
        used = self._state.time_used + now - self._state.updated
        return -math.inf if limit is None else used - limit

    @property
    def _winding_down(self) -> float:
        """For how many seconds no work has been taken on. Negative while it is."""
        return max(self._overtime, self.awake() - self._asked_to_stop)

    def _start(self, run: Attempt, workers: list[ev.Worker]) -> m.Verdict:
        others = [(each.shape, worker) for each in self._runs.values() for worker in each.workers]
        if self._gpus.is_aside(workers):
            run.paused = True
            return m.Verdict(go_on=False)
        if (
            not run.assignment.probe
            and self._state.trials[run.assignment.number].reason == "stopped"
        ):
            return m.Verdict(go_on=False)
        work, run.workers, run.heard = run.assignment, workers, self.awake()
        self._failed_starts = 0
        self._memory.started(work.key, workers[0].node)
        if work.probe:
            run.suspects = list(self._state.unchecked)
        else:
            run.suspects = self._health.checked_by(workers)
            lead, now = round(run.heard - run.assigned, 2), self._now()
            self._record(
                ev.AttemptStarted(work.number, work.step, workers, lead, work.cpus, time=now)
            )
        if broken := violation(self.plan, run.shape, workers, others):
            raise SweepError(f"Trial {work.number} was not placed as promised. {broken}")
        return m.Verdict(go_on=True)

    def _hear_check(self, run: Attempt, message: m.News) -> m.Verdict | None:
        outcome = message if isinstance(message, m.Outcome) else None
        if not (run.reported or run.outcome):
            if isinstance(message, m.Step) or (outcome and _gave_a_result(outcome)):
                run.reported, self._health.checking = True, False
                self._health.note_check(run.assignment.number, None)
                self._check(run.suspects)
                self._gpus.note_working(run)
            elif outcome and not (
                run.paused
                or self._is_excused(m.PROBE, outcome)
                or self._waits_for_port(run, outcome)
                or not self._gpus.explain(run, outcome)
            ):
                self._endings.stop_if_fatal(run, outcome)
                self._health.note_check(run.assignment.number, outcome)
                if self._health.broken(self._runs) and len(self._runs) > 1:
                    self.observer.notice("That fails too. The sweep stops when its trials end.")
        run.outcome = run.outcome or outcome
        return m.Verdict(go_on=False) if isinstance(message, m.Step) else None

    def _check(self, suspects: list[int]) -> None:
        """Let these failures stand, as the task has been seen to work since."""
        if checked := [number for number in suspects if number in self._state.unchecked]:
            self._record(ev.Checked(checked, time=self._now()))

    def _note_working(self, run: Attempt) -> None:
        if not run.reported:
            self._check([] if self._health.doubted else run.suspects)
            self._gpus.note_working(run)
            self._gpus.reset_wronged()
        run.reported = True

    def _step(self, run: Attempt, trial: Trial, step: m.Step) -> m.Verdict | None:
        if trial.finished or run.paused:
            return m.Verdict(go_on=False)
        if not (run.reported or self._endings.lets_go_on(run, trial, step.step)):
            return m.Verdict(go_on=False)
        if step.offered and self._winding_down >= 0:
            return None  # its checkpoint would come too late
        if not step.again:
            self._timeouts.note_gap(run.silent)
            self._pausing.note_step(run, self.awake())
        run.silent, run.heard = 0.0, self.awake()
        self._note_working(run)
        report = step.as_report(trial, self._now())
        if step.checkpoint:
            run.cost, run.saved_at = step.cost, run.worked
        if hint := self._health.note_report(report, step.advice):
            self.observer.notice(hint)
        try:
            self._settling.reported(step)
        except Question:
            self._record(report)  # so that the resume goes on from its checkpoint
            raise
        verdict = self._verdicts.give(run, report, step, self.decisions.judge(report))
        self._review_ending(trial)
        return verdict

    def _settle(self, run: Attempt, trial: Trial, outcome: m.Outcome) -> None:
        run.outcome = outcome
        self.libraries = tuple(dict.fromkeys(self.libraries + outcome.libraries))
        if trial.finished or run.paused:
            return self._endings.stop_if_fatal(run, outcome)
        if _gave_a_result(outcome):
            self._note_working(run)
        if self._waits_for_port(run, outcome):
            return self.observer.notice(
                f"Trial {trial.number} found its port taken. It runs again when a neighbour ends."
            )
        if not (explained := self._gpus.explain(run, outcome)):
            run.paused = True
            return
        run.outcome = outcome = explained
        self._endings.stop_if_fatal(run, outcome)
        if outcome.kind == "killed_for_memory":
            if self._is_excused(trial.number, outcome):
                return self.observer.notice(
                    f"Trial {trial.number} was killed for memory that other trials hold too. It "
                    "goes on when there is room."
                )
            held = size(self._memory.held(trial.number))
            kind: m.OutcomeKind = outcome.kind if run.workers else "lost"
            cause = f"{outcome.cause}, holding {held}" if run.workers else outcome.cause
            run.outcome = outcome = replace(outcome, kind=kind, cause=cause)
        self._pausing.may_resume &= outcome.kind != "start_over"
        self._endings.settle(run, trial, outcome)
        self._review_ending(trial)

    def _waits_for_port(self, run: Attempt, outcome: m.Outcome) -> bool:
        if waits := self._ports.is_neighbours_fault(run, outcome, self._runs.values()):
            self._memory.most_trials = max(1, self._ports.holders(self._runs.values()))
        return waits

    def _is_excused(self, victim: int | None, outcome: m.Outcome) -> bool:
        others = len(self._runs.keys() - {victim})
        return outcome.kind == "killed_for_memory" and self._memory.excuses(victim, others)

    def _release(self, run: Attempt) -> None:
        key = run.assignment.key
        del self._runs[key]
        self._ports.released(run)
        if run.assignment.probe:
            self._health.checking = False
            self._memory.released(key, finished=False)
        else:
            self._end_attempt(run, self._state.trials[key])
        self._gpus.reset_wronged()
        if not self.slots_wanted:
            self._gpus.try_another()
        self.planning.measure()
        self._check_target()

    def _end_attempt(self, run: Attempt, trial: Trial) -> None:
        retry = not trial.finished
        self._memory.released(trial.number, finished=not retry)
        self.warnings.released()
        lost = retry and not run.paused and run.outcome is not None and run.outcome.kind == "lost"
        cause = run.outcome.cause if run.outcome and retry else None
        worked = round(run.worked, 1) if retry else 0
        spent = run.spent(self.awake())
        self._record(ev.AttemptEnded(trial.number, lost, cause, worked, spent, time=self._now()))
        self.decisions.take_back(trial)

    def _review_ending(self, trial: Trial) -> None:
        if trial.status == "completed":
            self.decisions.review()
            if not self._names_seen and trial.reason in (None, "step_limit"):
                check_names(self._job, self._state)
                self._names_seen = True


def _gave_a_result(outcome: m.Outcome) -> bool:
    return outcome.kind == "returned" and (outcome.returned is not None or bool(outcome.final))
