"""Asks the policy, applies its answers, and keeps the trials that wait for a slot."""

from collections.abc import Callable, Collection
from typing import Any

from sweep.config.job import Job
from sweep.config.point import repeat_values, trial_seed
from sweep.engine.pausing import Pausing
from sweep.engine.recorder import Recorder
from sweep.errors import SweepError
from sweep.policy import base as p
from sweep.policy.health import Health
from sweep.record import events as ev
from sweep.record.state import Trial


class Decisions:
    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        policy: p.Policy,
        health: Health,
        pausing: Pausing,
        running: Collection[int],
        slots: Callable[[], int],
    ) -> None:
        self._job, self._policy, self._health, self._pausing = job, policy, health, pausing
        self._recorder, self._record, self._now = recorder, recorder.record, recorder.now
        self._state, self._running = recorder.journal.state, running
        self._waiting = [trial.number for trial in self._state.trials if not trial.finished]
        self._slots = slots

    @property
    def demand(self) -> int:
        return self._policy.demand(self._view())

    def judge(self, report: ev.Reported) -> p.Decision:
        return self._policy.judge(self._view(), report)

    def end(self) -> p.End:
        return self._policy.end(self._view())

    def take(self) -> Trial | p.Check | None:
        """Give the work for a free slot."""
        match work := self._policy.next(self._view()):
            case p.Start():
                self._record(*self._creation(work))
                return self._state.trials[-1]
            case p.Continue(number):
                self._waiting.remove(number)
                return self._state.trials[number]
        return work if isinstance(work, p.Check) else None

    def take_back(self, trial: Trial) -> None:
        """Note that a trial has left its slot, and queue it if it is to go on."""
        if not trial.finished:
            self._waiting.insert(0, trial.number)
        self.review(queued=not trial.finished)

    def rerun(self, resets: list[ev.TrialReset]) -> None:
        self._waiting += [event.trial for event in resets]
        self._record(*resets)

    def review(self, queued: bool = False) -> None:
        for change in self._policy.review(self._view(queued)):
            self._apply(change)

    def add(self, params: dict[str, Any], request: str) -> None:
        """Create a trial at the user's point."""
        if self._job.space.allows(params):
            self._apply(p.Start(params, added=True), ev.Requested(request, time=self._now()))
        else:
            self._recorder.observer.notice("An added point breaks a constraint, and is left out.")

    def stop(self, number: int, request: str) -> None:
        """End a trial at the user's request, unless it has ended."""
        if not self._state.trials[number].finished:
            self._apply(p.Drop(number, "stopped"), ev.Requested(request, time=self._now()))

    def _apply(self, change: p.Change, *along_with: ev.Event) -> None:
        now = self._now()
        event: ev.Event
        match change:
            case p.Start():
                self._waiting.append(self._next)
                return self._record(*along_with, *self._creation(change))
            case p.Drop(number, reason):
                self._waiting[:] = [each for each in self._waiting if each != number]
                event = ev.TrialEnded(number, "pruned", reason=reason, time=now)
            case p.DropPoint(number, reason):
                event = ev.PointDropped(number, reason, time=now)
            case p.Rerun(number):
                self._waiting.append(number)
                event = ev.TrialReset(number, keep=False, time=now)
        self._record(*along_with, event)

    def _creation(self, start: p.Start) -> list[ev.Event]:
        number, now = self._next, self._now()
        sized = [ev.Resized(number, dict(start.resources), time=now)] if start.resources else []
        return [created_event(self._job, number, start, now), *sized]

    @property
    def _next(self) -> int:
        return len(self._state.trials)

    def _view(self, queued: bool = False) -> p.View:
        now, restart = self._now(), self._pausing.restart or 0.0
        return p.View(
            self._state,
            self._waiting,
            self._running,
            self._slots(),
            now,
            self._health,
            restart,
            queued,
        )


def created_event(job: Job, number: int, start: p.Start, now: float) -> ev.TrialCreated:
    if start.parent is not None:
        raise SweepError("A trial cannot have a parent yet.")
    seed, extra = trial_seed(job, number, start.repeat), repeat_values(job, start.repeat)
    return ev.TrialCreated(
        number,
        start.params,
        seed,
        start.baseline,
        start.point,
        start.repeat,
        extra,
        start.added,
        time=now,
    )
