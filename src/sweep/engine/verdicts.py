"""Carries out the policy's decision on a report, with the checkpoints that are worth their cost."""

from sweep.engine.attempts import Attempt
from sweep.engine.endings import Endings
from sweep.engine.pausing import Pausing
from sweep.engine.recorder import Recorder
from sweep.policy.base import Decision, GoOn, Pause, Policy, Stop
from sweep.record import events as ev
from sweep.record.state import Trial
from sweep.trial import messages as m

TRAIN_TO_SAVE_RATIO = 10  # train this many times a save's duration between recovery checkpoints
CHEAP = 0.5  # seconds, up to which a small checkpoint is stored at every step


class Verdicts:
    def __init__(
        self, recorder: Recorder, policy: Policy, endings: Endings, pausing: Pausing
    ) -> None:
        self._recorder, self._state, self._policy = recorder, recorder.journal.state, policy
        self._endings, self._pausing = endings, pausing

    def give(
        self, run: Attempt, report: ev.Reported, step: m.Step, decision: Decision
    ) -> m.Verdict:
        """Journal a report, together with the pause or end of its trial if it leads to one."""
        trial, now = self._state.trials[report.trial], report.time
        if isinstance(decision, Pause) and not self._pausing.allows(run, step, decision):
            decision = decision.otherwise
        if isinstance(decision, GoOn):
            self._recorder.record(report)
            return self._going_on(run, trial, step)
        status = _status(decision) if isinstance(decision, Stop) else None
        if step.offered:  # it is made again, if a needed checkpoint is not stored
            needed = self._needed(trial.with_report(report, status=status or "running"))
            save = not status or report.step in needed
            if save or needed & run.unstored:
                return m.Verdict(True, save, True, needed)
        if isinstance(decision, Pause):
            self._recorder.record(report, ev.TrialPaused(trial.number, time=now))
            run.paused = True
        elif status == "completed":
            self._endings.complete(trial, m.Outcome("returned"), decision.reason, report)
        else:
            cause, reason = decision.cause, decision.reason
            ended = ev.TrialEnded(trial.number, _status(decision), cause, reason=reason, time=now)
            self._recorder.record(report, ended)
        return m.Verdict(go_on=False)

    def _going_on(self, run: Attempt, trial: Trial, step: m.Step) -> m.Verdict:
        """Ask for a checkpoint that may go with the score, or for one that is due for recovery."""
        save, needed = False, frozenset[int]()
        if step.offered:
            needed = self._needed(trial)
            due = not run.unstored and run.worked - run.saved_at >= TRAIN_TO_SAVE_RATIO * run.cost
            if save := due or step.step in needed:
                run.unstored.add(step.step)
                run.saved_at = run.worked
        return m.Verdict(True, save, needed=needed, cheap=run.cost <= CHEAP and not run.unstored)

    def _needed(self, trial: Trial) -> frozenset[int]:
        """List the steps whose checkpoint would be kept for the score."""
        kept = self._policy.may_keep(self._state, trial)
        return frozenset(report.step for report in (trial.candidates() if kept else ()))


def _status(stop: Stop) -> ev.Ending:
    if stop.reason == "nan":
        return "diverged"
    return "completed" if stop.reason == "step_limit" else "pruned"
