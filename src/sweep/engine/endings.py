"""Decides what becomes of a trial when it ends, or when its attempt does."""

from dataclasses import replace

from sweep.config.job import Job
from sweep.engine.attempts import Attempt
from sweep.engine.recorder import Recorder
from sweep.engine.settling import Settling
from sweep.engine.warning_log import WarningLog
from sweep.errors import UsageError, did_you_mean
from sweep.policy.health import Health
from sweep.record import events as ev
from sweep.record.folder import DiskFull
from sweep.record.state import Trial
from sweep.study.completion import completion, is_short, is_trained
from sweep.trial.messages import Outcome


class Endings:
    def __init__(
        self, job: Job, recorder: Recorder, health: Health, warnings: WarningLog, settling: Settling
    ) -> None:
        self._job, self._options, self._settling = job, job.settings.sweep, settling
        self._recorder, self._state = recorder, recorder.journal.state
        self._health, self._warnings = health, warnings
        self.set_aside: dict[int, str] = {}  # by trial: the output folder to clear for a retry
        self.starting_over: set[int] = set()  # the trials that cannot go on from their checkpoints

    def stop_if_fatal(self, run: Attempt, outcome: Outcome) -> None:
        """Stop the sweep for a fault of its set-up. One point may stop it once at most."""
        number, health = run.assignment.number, self._health
        again = number in health.tried and outcome.in_task
        if outcome.kind == "disk_full" and (run.assignment.probe or not again):
            raise DiskFull(f"The disk is full. Trial {number} met: {outcome.cause}")
        if outcome.kind == "misconfigured" and not (again or (outcome.in_task and health.scored)):
            raise UsageError(outcome.cause or "")

    def settle(self, run: Attempt, trial: Trial, outcome: Outcome) -> None:
        """End the trial as its attempt's outcome says, or leave it to be tried again."""
        # A return with a cause is `os._exit(0)`, which libraries also call in mid-training.
        expected = self._state.longest or self._job.last_step_hint or 0
        broke_off = outcome.cause and (not trial.reports or is_short(trial, expected))
        trained = is_trained(trial, self._state.most_fits)
        if outcome.kind == "returned" and not broke_off:
            self.complete(trial, outcome, "early_exit" if outcome.cause else None)
        elif outcome.kind == "start_over" and run.assignment.checkpoint:
            self.starting_over.add(trial.number)
            self._recorder.observer.notice(f"Trial {trial.number} starts again: {outcome.cause}")
        elif outcome.kind == "shared_path" and outcome.cause not in run.assignment.own_keys:
            if (key := outcome.cause or "") not in self._state.own_keys:
                self._recorder.record(ev.OwnPathNeeded(key, time=self._recorder.now()))
                self._recorder.observer.notice(
                    f"Trials write where {key} points, so each now gets its own place for that. "
                    f"Trial {trial.number} is retried."
                )
        elif outcome.kind == "lost":
            if trial.lost_attempts >= self._options.retries:
                cause = f"{outcome.cause}, after {trial.lost_attempts} retries (sweep.retries)"
                self.fail(trial, "lost", replace(outcome, cause=cause))
            elif trained and not trial.reports[-1].checkpoint:  # a retry would train again
                self.fail(trial, "lost", outcome)
        elif outcome.kind == "unused_parameters" and self._may_look_for_unused(run):
            if not self._state.find_unused_parameters:
                self._recorder.record(ev.UnusedParametersFound(time=self._recorder.now()))
                self._recorder.observer.notice(
                    "The model leaves some parameters unused, so DDP now runs with "
                    f"find_unused_parameters=True. Trial {trial.number} is retried."
                )
        elif outcome.used_output and not (run.reported or run.assignment.set_aside):
            self.set_aside[trial.number] = outcome.used_output
            self._recorder.observer.notice(
                f"Trial {trial.number} failed as it resumed ({outcome.cause}). It is tried once "
                "more, with the earlier files of its output folder moved aside."
            )
        else:
            self.fail(trial, "error", outcome)

    def fail(self, trial: Trial, reason: ev.Reason, outcome: Outcome) -> None:
        """End a trial badly, unless it has reported its last step and so keeps its score."""
        now, cause = self._recorder.now(), (outcome.cause or "").partition("\n")[0]
        if is_trained(trial, self._state.most_fits):
            final = {k: v for k, v in outcome.final.items() if k != self._state.objective.metric}
            ended = ev.TrialEnded(trial.number, "completed", cause, final=final, time=now)
            ended.reason, ended.final_steps = "bad_exit", outcome.final_steps
            self._recorder.record(ended)
            self._warnings.warn(
                "bad_exit",
                f"Trial {trial.number} keeps its score, but did not end well after its last step: "
                f"{cause}",
            )
        else:
            status: ev.Ending = "timed_out" if reason == "timeout" else "failed"
            ended = ev.TrialEnded(trial.number, status, cause, reason=reason, time=now)
            ended.unchecked = self._health.limit > 0
            self._recorder.record(ended)
            self._health.note_failure(trial, outcome)

    def complete(
        self,
        trial: Trial,
        outcome: Outcome,
        reason: ev.Reason | None = None,
        along_with: ev.Reported | None = None,
    ) -> None:
        state, recorder, now = self._state, self._recorder, self._recorder.now()
        whole = trial.with_report(along_with) if along_with else trial
        done = completion(
            whole, outcome.returned, outcome.final, now, recorder.journal.folder.exists
        )
        if self._options.unranked and done.status == "failed":
            done, self._health.scored = done._replace(status="completed", reason=None), True
        cause, reason = done.cause or outcome.cause, done.reason or reason
        ended = ev.TrialEnded(trial.number, done.status, cause, done.returned, done.final, time=now)
        ended.reason, ended.final_steps = reason, outcome.final_steps
        if done.status == "failed":
            ended.cause, ended.unchecked = (
                self._why_unscored(whole, outcome),
                self._health.limit > 0,
            )
        recorder.record(*filter(None, (along_with, done.report)), ended)
        self._health.scored |= trial.can_win
        if done.status == "failed":
            self._health.note_failure(trial, None)
        elif done.status == "completed":
            was_known = state.settled.dense is not None
            self._settling.completed(trial, outcome.directions)
            if not was_known and state.settled.dense is not None:
                self._look_back(trial)

    def _look_back(self, whole: Trial) -> None:
        """Fail the trials that passed for completed before this one showed what that takes."""
        end = whole.reports[-1]
        for trial in [self._state.trials[number] for number in self._state.completed]:
            returned, cause = trial.returned, None
            if trial.reason in ("bad_exit", "early_exit"):
                short = trial.reports[-1].fit < end.fit or is_short(trial, end.step)
                if short or trial.score is None:
                    cause = f"{trial.cause}, before it had done what trial {whole.number} did"
            elif returned and returned.alone and returned.is_exit_code:
                cause = f"It returned {returned.value:g}, and reported no {trial.objective.metric}"
            if cause:
                now = self._recorder.now()
                self._recorder.record(
                    ev.TrialEnded(trial.number, "failed", cause, reason="no_score", time=now)
                )

    def _why_unscored(self, trial: Trial, outcome: Outcome) -> str:
        metric, mapping = trial.objective.metric, outcome.returned
        logged = {*outcome.final, *trial.curve.names}
        names = sorted(logged | mapping.keys() if isinstance(mapping, dict) else logged)
        if trial.objective.score == "returned" and not isinstance(mapping, dict):
            return "The task returned no number, and its return value is the score"
        if outcome.unscored or not (names or self._options.command):
            return outcome.unscored or f"The task neither reported nor returned {metric}"
        if names:
            cause = f"{metric} was not logged; these were: {', '.join(names)}"[:500]
            told = f"sweep.metric is {metric}, but the task logged only: {', '.join(names)}."
            told += did_you_mean(metric, names)
        else:
            pattern = self._options.pattern
            cause = "The command reported nothing"
            told = f"{cause}{f': no line matches {pattern} (sweep.pattern)' if pattern else ''}."
        self._health.note_missing_metric(trial, f"{told}\n{outcome.advice}".strip())
        return cause

    def _may_look_for_unused(self, run: Attempt) -> bool:
        auto = self._options.find_unused_parameters == "auto"
        return auto and not run.assignment.find_unused_parameters
