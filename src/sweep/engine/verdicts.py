"""Answers a trial's report: go on, with or without a checkpoint; pause; or end."""

import math
from collections.abc import Callable
from typing import Literal

from sweep.config.job import Job
from sweep.engine.attempts import Run
from sweep.engine.endings import Endings
from sweep.engine.health import Health
from sweep.engine.pausing import Pausing
from sweep.engine.recorder import Recorder
from sweep.engine.saving import Saving, is_cheap
from sweep.objective import Objective
from sweep.record import events as ev
from sweep.record.state import Trial
from sweep.schedule.base import Decision, Pause
from sweep.trial import messages as m


class Verdicts:
    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        judge: Callable[[ev.Reported], Decision],
        health: Health,
        endings: Endings,
        pausing: Pausing,
    ) -> None:
        self._objective, self._max_steps = Objective.of(job), job.settings.pruner.max_steps
        self._recorder, self._state, self._judge = recorder, recorder.journal.state, judge
        self._health, self._endings, self._pausing = health, endings, pausing
        self._saving = Saving(self._state, recorder.would_keep)

    def give(self, run: Run, trial: Trial, report: ev.Reported, step: m.Step) -> m.Verdict:
        """Journal a report, together with the pause or end of its trial if it leads to one."""
        objective, number, now = self._objective, trial.number, report.time
        self._health.scored |= objective.rescores(report, None)
        absent = objective.metric not in report.metrics and objective.score != "returned"
        if absent and (hint := self._health.spelling_hint(list(report.metrics), step.advice)):
            self._recorder.observer.notice(hint)
        cause = objective.divergence(report, trial.reports)
        ending = "diverged" if cause else self._ending(run, trial, report, step)
        if not ending:
            self._recorder.record(report)
            if step.offered:
                return self._saving.going_on(run, trial, report)
            return m.Verdict(go_on=True, cheap=is_cheap(run))
        if step.offered and (again := self._saving.before_ending(run, trial, report, ending)):
            return again
        if ending == "completed":
            self._endings.complete(trial, m.Outcome("returned"), along_with=report)
        elif ending == "paused":
            self._recorder.record(report, ev.TrialPaused(number, time=now))
            run.paused = True
        else:
            self._recorder.record(report, ev.TrialEnded(number, ending, cause, time=now))
        return m.Verdict(go_on=False)

    def _ending(
        self, run: Run, trial: Trial, report: ev.Reported, step: m.Step
    ) -> Literal["completed", "paused", "pruned"] | None:
        decision = self._judge(report)
        if report.last or self._objective.from_return:  # it is about to end, or is not yet scored
            return None
        if report.step >= (self._max_steps or math.inf):
            return "completed"
        if self._state.trials[trial.point].baseline or (report.source and self._state.own_reports):
            return None
        if isinstance(decision, Pause):
            if self._pausing.allows(run, step, decision):
                return "paused"
            decision = decision.otherwise
        return "pruned" if decision == "stop" else None
