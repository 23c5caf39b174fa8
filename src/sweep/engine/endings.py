"""Decides what becomes of a trial when it ends, or when its attempt does."""

from dataclasses import replace

from sweep.config.job import Job
from sweep.engine.attempts import Attempt
from sweep.engine.recorder import Recorder
from sweep.engine.settling import Settling
from sweep.errors import UsageError, did_you_mean
from sweep.policy import retrying
from sweep.policy.health import Health
from sweep.policy.retrying import Restart
from sweep.record import events as ev
from sweep.record.folder import DiskFull
from sweep.record.state import Trial
from sweep.study.completion import completion, is_short, is_trained
from sweep.trial.messages import Outcome


class Endings:
    def __init__(self, job: Job, recorder: Recorder, health: Health, settling: Settling) -> None:
        self._job, self._options, self._settling = job, job.settings.sweep, settling
        self._recorder, self._state, self._health = recorder, recorder.journal.state, health
        self.restarts: dict[int, Restart] = {}  # by trial, until its next report
        self._compared = 0  # the length by which bad exits were last judged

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
            self.restarts[trial.number] = Restart(afresh=True)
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
        elif outcome.kind == "damaged" and (checkpoint := run.assignment.checkpoint):
            passed_over = self.restarts.get(trial.number, Restart()).passed_over | {checkpoint}
            self.restarts[trial.number] = Restart(passed_over=passed_over)
        elif outcome.kind not in ("failed", "returned") or not self._retry(run, trial, outcome):
            self.fail(trial, "error", outcome)

    def _retry(self, run: Attempt, trial: Trial, outcome: Outcome) -> bool:
        """Give a trial another attempt after an error, if the policy does."""
        number, cause, state = trial.number, _first_line(outcome), self._state
        notice = self._recorder.observer.notice
        if not run.reported:
            before, checkpoint = self.restarts.get(number), run.assignment.checkpoint
            restart = retrying.after_failed_start(before, checkpoint, outcome.used_output)
            if not restart or retrying.is_the_trainings(trial, cause):
                return False
            self.restarts[number] = restart
            aside = ", with its earlier files moved aside" * bool(restart.set_aside)
            notice(f"Trial {number} failed as it resumed ({cause}). It is tried again{aside}.")
            return True
        # With a checkpoint, a retry is a cheap way to learn whether it has more steps to do.
        trained = is_trained(trial, state.most_fits, 0 if trial.resume_point else self._peers_steps)
        if trained or not retrying.is_worth_a_retry(trial, cause, self._options.retries):
            return False
        goes_on = self._options.resume_args
        if retrying.may_spoil_its_model(trial, run.worked, state.longest) and not goes_on:
            return False
        step = trial.reports[-1].step
        self._recorder.record(ev.Retried(number, step, cause, time=self._recorder.now()))
        notice(f"Trial {number} met an error after step {step}, and is retried: {cause}")
        return True

    def lets_go_on(self, run: Attempt, trial: Trial, step: int) -> bool:
        """Judge an attempt's first report: a retry that turns out to be a long one fails."""
        self.restarts.pop(trial.number, None)
        if retrying.repeats_too_much(trial, step, bool(run.assignment.checkpoint)):
            self.fail(trial, "long_retry", Outcome("failed", trial.errors[-1].cause))
        return not trial.finished

    def fail(self, trial: Trial, reason: ev.Reason, outcome: Outcome) -> None:
        """End a trial badly, unless it has reported its last step and so keeps its score."""
        self.restarts.pop(trial.number, None)
        if self._is_trained(trial, reason):
            return self._keep_score(trial, outcome)
        status: ev.Ending = "timed_out" if reason == "timeout" else "failed"
        now, cause = self._recorder.now(), _first_line(outcome)
        ended = ev.TrialEnded(trial.number, status, cause, reason=reason, time=now)
        ended.unchecked = self._health.limit > 0
        self._recorder.record(ended)
        self._health.note_failure(trial, outcome)

    def compare_lengths(self) -> None:
        """Judge the bad exits again, each time that a longer trial has completed."""
        state = self._state
        if state.longest == self._compared:
            return
        self._compared = state.longest
        for trial in [state.trials[number] for number in (*state.completed, *sorted(state.failed))]:
            if trial.reason == "bad_exit" and is_short(trial, state.longest):
                now = self._recorder.now()
                self._recorder.record(
                    ev.TrialEnded(trial.number, "failed", trial.cause, reason="error", time=now)
                )
            elif trial.can_be_retried and self._is_trained(trial, trial.reason):
                self._keep_score(trial, Outcome("failed", trial.cause))

    @property
    def _peers_steps(self) -> int:
        """The length of a whole training. A task's lone report may as well come before that."""
        longest = self._state.longest
        return longest if longest > 1 or self._options.command else 0

    def _is_trained(self, trial: Trial, reason: ev.Reason | None) -> bool:
        if reason in ("no_score", "long_retry"):
            return False
        # An attempt that failed as it resumed shows nothing of how long the training is.
        in_training = trial.reported_in == len(trial.attempts) or retrying.is_retry(trial)
        return is_trained(trial, self._state.most_fits, self._peers_steps * in_training)

    def _keep_score(self, trial: Trial, outcome: Outcome) -> None:
        now, cause = self._recorder.now(), _first_line(outcome)
        final = {k: v for k, v in outcome.final.items() if k != self._state.objective.metric}
        ended = ev.TrialEnded(trial.number, "completed", cause, final=final, time=now)
        ended.reason, ended.final_steps = "bad_exit", outcome.final_steps
        self._recorder.record(ended)
        self._recorder.observer.notice(
            f"Trial {trial.number} failed after its last step, and keeps its score: {cause}"
        )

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
            self.compare_lengths()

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


def _first_line(outcome: Outcome) -> str:
    return (outcome.cause or "").partition("\n")[0]
