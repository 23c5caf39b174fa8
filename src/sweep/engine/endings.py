"""Decides what becomes of a trial when it ends, or when its attempt does."""

from dataclasses import replace

from sweep.config.job import Job
from sweep.engine.attempts import Run
from sweep.engine.completion import completion, is_short, is_trained, logged_names
from sweep.engine.health import Health
from sweep.engine.recorder import Recorder
from sweep.engine.warner import Warner
from sweep.errors import UsageError, did_you_mean
from sweep.objective import Objective
from sweep.record import events as ev
from sweep.record.folder import DiskFull
from sweep.record.state import Trial
from sweep.trial.messages import Outcome


class Endings:
    def __init__(self, job: Job, recorder: Recorder, health: Health, warner: Warner) -> None:
        self._job, self._options, self._objective = job, job.settings.sweep, Objective.of(job)
        self._recorder, self._state = recorder, recorder.journal.state
        self._health, self._warner = health, warner
        self.set_aside: dict[int, str] = {}  # by trial: the output folder to clear for a retry

    def stop_if_fatal(self, run: Run, outcome: Outcome) -> None:
        """Stop the sweep for a fault of its set-up. One point may stop it once at most."""
        number, health = run.assignment.number, self._health
        again = number in health.tried and outcome.in_task
        if outcome.kind == "disk_full" and (run.assignment.probe or not again):
            raise DiskFull(f"The disk is full. Trial {number} met: {outcome.cause}")
        if outcome.kind == "misconfigured" and not (again or (outcome.in_task and health.scored)):
            raise UsageError(outcome.cause or "")

    def settle(self, run: Run, trial: Trial, outcome: Outcome) -> None:
        """End the trial as its attempt's outcome says, or leave it to be tried again."""
        # A return with a cause is `os._exit(0)`, which libraries also call in mid-training.
        expected = self._state.longest or self._job.last_step_hint or 0
        broke_off = outcome.cause and (not trial.reports or is_short(trial, expected))
        trained = is_trained(self._state, trial)
        if outcome.kind == "returned" and not broke_off:
            self.complete(trial, outcome)
        elif outcome.kind == "lost":
            if trial.lost_attempts >= self._options.retries:
                cause = f"{outcome.cause}, after {trial.lost_attempts} retries (sweep.retries)"
                self.fail(trial, "failed", replace(outcome, cause=cause))
            elif trained and not trial.reports[-1].checkpoint:  # a retry would train again
                self.fail(trial, "failed", outcome)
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
            self.fail(trial, "failed", outcome)

    def fail(self, trial: Trial, status: ev.Ending, outcome: Outcome) -> None:
        """End a trial badly, unless it has reported its last step and so keeps its score."""
        now, cause = self._recorder.now(), (outcome.cause or "").partition("\n")[0]
        if is_trained(self._state, trial):
            final = {k: v for k, v in outcome.final.items() if k != self._objective.metric}
            ended = ev.TrialEnded(trial.number, "completed", cause, final=final, time=now)
            self._recorder.record(ended)
            self._warner.warn(
                "bad_exit",
                f"Trial {trial.number} keeps its score, but did not end well after its last step: "
                f"{cause}",
            )
        else:
            unchecked = self._health.limit > 0
            self._recorder.record(
                ev.TrialEnded(trial.number, status, cause, unchecked=unchecked, time=now)
            )
            self._health.note_failure(trial, outcome)

    def complete(
        self, trial: Trial, outcome: Outcome, along_with: ev.Reported | None = None
    ) -> None:
        objective, metric, recorder = self._objective, self._objective.metric, self._recorder
        whole = replace(trial, reports=[*trial.reports, along_with]) if along_with else trial
        report, ended = completion(
            objective, whole, outcome, recorder.now(), recorder.journal.folder.exists
        )
        if self._job.rules == 1:
            ended.returned = None
        if ended.status == "failed":
            ended.cause, ended.unchecked = (
                self._why_unscored(whole, outcome),
                self._health.limit > 0,
            )
        elif returned := ended.returned:
            self._warner.check_direction(outcome.directions, metric)
            if objective.from_return and returned.source and not returned.value.is_integer():
                self._warner.check_direction(outcome.directions, returned.source)
        recorder.record(*filter(None, (along_with, report)), ended)
        self._health.scored |= objective.can_win(trial)
        if ended.status == "failed":
            self._health.note_failure(trial, None)

    def _why_unscored(self, trial: Trial, outcome: Outcome) -> str:
        metric, names = self._objective.metric, logged_names(trial, outcome)
        if self._objective.score == "returned" and not isinstance(outcome.returned, dict):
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

    def _may_look_for_unused(self, run: Run) -> bool:
        auto = self._options.find_unused_parameters == "auto"
        return auto and not run.assignment.find_unused_parameters
