"""Keeps the trials that wait for a slot, and asks the scheduler which work comes next."""

from sweep.config.job import Job
from sweep.engine.pausing import Pausing
from sweep.engine.recorder import Recorder
from sweep.engine.start import exclusions, new_trial
from sweep.record import events as ev
from sweep.record.state import Trial
from sweep.schedule.base import Continue, Decision, Repeat, Scheduler, Start, State
from sweep.schedule.racing import beaten
from sweep.search.base import Params


class Backlog:
    def __init__(
        self, job: Job, recorder: Recorder, scheduler: Scheduler, pausing: Pausing
    ) -> None:
        self._job, self._scheduler, self._pausing = job, scheduler, pausing
        self._recorder, self._record, self._now = recorder, recorder.record, recorder.now
        self._state = state = recorder.journal.state
        for event in exclusions(state, job, self._now()):
            self._record(event)
        self._waiting = [trial.number for trial in state.trials if not trial.finished]
        self._overheard = {trial.number for trial in state.trials if _was_overheard(trial)}
        self.slots = 0

    @property
    def demand(self) -> int:
        return self._scheduler.demand(self._view())

    def judge(self, report: ev.Reported) -> Decision:
        return self._scheduler.judge(self._view(), report)

    def take(self) -> Trial | None:
        """Give the trial to run next: one that the user has added, or the scheduler's choice."""
        state, job, number = self._state, self._job, len(self._state.trials)
        added = [each for each in state.added if each in self._waiting]
        pending = next((Continue(n) for n in added if state.trials[n].status == "pending"), None)
        match pending or self._scheduler.next(self._view()):
            case Start(params):
                self._record(new_trial(job, number, params, self._now()))
            case Repeat(point, repeat):
                params = state.trials[point].params
                self._record(new_trial(job, number, params, self._now(), repeat, point=point))
            case Continue(number):
                self._waiting.remove(number)
            case _:
                return None
        return state.trials[number]

    def take_back(self, trial: Trial) -> None:
        """Note that a trial has left its slot, and queue it if it is to go on."""
        if not trial.finished:
            self._waiting.insert(0, trial.number)
            self.make_room()
        # What an integration's reports pruned runs again, once the task has shown its own.
        self._overheard |= {trial.number} if _was_overheard(trial) else set()
        while self._state.own_reports and self._overheard:
            self._overheard.remove(number := min(self._overheard))
            if _was_overheard(self._state.trials[number]):
                self._record(ev.TrialReset(number, time=self._now()))
                self._waiting.append(number)

    def add(self, params: Params, request: str) -> None:
        """Create a trial at the user's point, to run next."""
        number, now = len(self._state.trials), self._now()
        if not self._job.space.allows(params):
            notice = "An added point breaks a constraint, and is left out."
            return self._recorder.observer.notice(notice)
        created = new_trial(self._job, number, params, now, added=True)
        self._record(ev.Requested(request, time=now), created)
        self._waiting.append(number)

    def stop(self, number: int, request: str) -> None:
        """End a trial at the user's request, unless it has ended."""
        if not self._state.trials[number].finished:
            ended = ev.TrialEnded(number, "pruned", stopped=True, time=(now := self._now()))
            self._record(ev.Requested(request, time=now), ended)
            self._waiting = [each for each in self._waiting if each != number]

    def make_room(self) -> None:
        """Prune the least promising paused trials, until the rest may keep their checkpoints."""
        while self._pausing.crowded(self._waiting):
            number = self._scheduler.least_promising(self._view())
            self._waiting.remove(number)
            self._record(ev.TrialEnded(number, "pruned", time=self._now()))

    def drop_beaten(self) -> None:
        if self._state.objective.repeats > 1 and self._job.settings.pruner.name != "none":
            for point in beaten(self._state):
                self._record(ev.PointDropped(point, time=self._now()))

    def _view(self) -> State:
        restart = self._pausing.restart or 0.0
        return State(self._state, self._waiting, self.slots, self._now(), restart)


def _was_overheard(trial: Trial) -> bool:
    pruned = trial.status == "pruned" and not trial.stopped
    return pruned and bool(trial.reports and trial.reports[-1].source)
