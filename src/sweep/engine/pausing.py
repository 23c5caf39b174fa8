"""Measures what a restart costs, and says whether a pause can be carried out."""

from collections import deque

from sweep.config.settings import PrunerSettings
from sweep.engine.attempts import Attempt
from sweep.engine.recorder import Recorder
from sweep.policy.base import GoOn, Pause
from sweep.policy.keeping import held_by_paused, room_for_paused
from sweep.record import events as ev
from sweep.trial.messages import Step

MOST_OF_A_RUNG = 0.5  # that a restart may cost under `when_cheap`
_REMEMBERED = 20


class Pausing:
    def __init__(self, settings: PrunerSettings, recorder: Recorder) -> None:
        self._settings, self._recorder = settings, recorder
        self._state = recorder.journal.state
        self._firsts: deque[float] = deque(maxlen=_REMEMBERED)  # from a slot to a first report
        self._laters: deque[float] = deque(maxlen=_REMEMBERED)  # from there to the second
        self.may_resume = True  # until a trial has had to start again

    @property
    def restart(self) -> float | None:
        """The seconds that a start costs. The quickest ones count, as a slot's first is cold."""
        return max(min(self._firsts) - min(self._laters), 0.0) if self._laters else None

    def note_step(self, run: Attempt, now: float) -> None:
        run.steps += 1
        if run.steps == 1:
            self._firsts.append(now - run.assigned)
            run.pace = self._firsts[-1] - (self.restart or 0.0)
        else:
            run.pace = now - run.heard
        if run.steps == 2:
            self._laters.append(run.pace)

    def allows(self, run: Attempt, step: Step, pause: Pause) -> bool:
        """Say whether to pause the trial at this report. The reason not to is journalled."""
        state, restart, name = self._state, self.restart, f"trial {run.assignment.number}"
        if not self._settings.pauses:
            return False
        if not state.driver.keep_unfinished:
            return self._refuse("room", "sweep.keep_unfinished=0 keeps no checkpoint for a pause")
        if not (step.checkpoint or step.offered):
            return self._refuse("checkpoint", f"{name} saved no checkpoint at step {step.step}")
        if pause.otherwise == GoOn() and held_by_paused(state.trials) + 2 > room_for_paused(state):
            return False  # it is too good to be the one that is given up for want of room
        if not self.may_resume or (step.unfaithful and self._settings.pause is not True):
            why = step.unfaithful or "one had to start again"
            return self._refuse("resume", f"{name} may not resume faithfully, as {why}")
        if self._settings.pause is True:
            return True
        if restart is None:
            return False
        if restart > MOST_OF_A_RUNG * (rung := run.pace * pause.steps):
            return self._refuse(
                "cost",
                f"a restart costs {restart:.2g} s, and the rung after step {step.step} of {name} "
                f"only {rung:.2g} s",
            )
        return True

    def shelve(self) -> None:
        """Prune the trials that are still paused, so that a larger budget can take them up."""
        now = self._recorder.now()
        paused = [trial.number for trial in self._state.trials if trial.status == "paused"]
        if paused:
            ends = (
                ev.TrialEnded(number, "pruned", reason="shelved", time=now) for number in paused
            )
            self._recorder.record(*ends)

    def _refuse(self, kind: str, text: str) -> bool:
        if kind not in self._state.refused_pauses:
            self._recorder.record(ev.PauseRefused(kind, text, time=self._recorder.now()))
        return False
