"""A sweep's running totals, kept at a cost that does not grow with its finished trials."""

from collections import Counter

from sweep.config.settings.schema import ALL
from sweep.record import events as ev
from sweep.record.state import Attempt, SweepState, Trial
from sweep.views import usage


class Progress:
    """Keeps running totals. Call `note` with each event, and `update` before reading."""

    def __init__(self) -> None:
        self.state = SweepState()
        self._forget()

    def _forget(self) -> None:
        self._known = 0
        self._open: list[Trial] = []
        self._ended: Counter[str] = Counter()
        self._held = self._held_until = 0.0
        self._spent: Counter[str] = Counter()  # by settled trials
        self._run_ends: list[float] | None = None
        self.gpus = False

    def note(self, event: ev.Event) -> None:
        again = isinstance(event, ev.TrialEnded) and event.reason == "no_score"  # it may end twice
        if again or isinstance(event, ev.TrialReset | ev.DriverStarted):
            self._forget()

    def update(self, state: SweepState) -> "Progress":
        if state is not self.state:
            self.state = state
            self._forget()
        if self._run_ends is None:
            self._run_ends = usage.earlier_run_ends(state)
        self._open += state.trials[self._known :]
        self._known = len(state.trials)
        self.gpus = self.gpus or any(map(usage.devices, self._attempts()))
        self._held += self._held_since_update(state.time_used)
        self._held_until = state.time_used
        settled = [trial for trial in self._open if _settled(trial)]
        self._open = [trial for trial in self._open if not _settled(trial)]
        self._ended.update(trial.status for trial in settled)
        attempts = (attempt for trial in settled for attempt in trial.attempts)
        self._spent.update(usage.spent_seconds(attempts, state.time_used))
        return self

    @property
    def planned(self) -> int | None:
        """The budget of points, or more if the user has added some. None: there is no count."""
        state = self.state
        budget, tried = state.driver.trials, len(state.study.members)
        if budget == ALL:
            return None
        most = min(budget, max(state.driver.points or budget, tried))
        return max(most, tried if state.added else 0)

    @property
    def running(self) -> list[Trial]:
        return [trial for trial in self._open if trial.status == "running"]

    @property
    def counts(self) -> Counter[str]:
        return self._ended + Counter(trial.status for trial in self._open)

    @property
    def done(self) -> int:
        """The points that have ended, or are paused and so may have."""
        state = self.state
        if state.objective.repeats > 1:
            busy = {t.point for t in self._open if not t.finished and t.status != "paused"}
            to_come = filter(state.study.missing_repeats, state.study.open_points())
            return len(state.study.members) - len(busy.union(to_come))
        return self._ended.total() + sum(t.finished or t.status == "paused" for t in self._open)

    def time_used(self, now: float) -> float:
        state = self.state
        return state.time_used + (max(now - state.updated, 0) if state.state == "running" else 0)

    def time_left(self, now: float) -> float | None:
        """Estimate the time left, from the pace so far or the time budget if that is less."""
        driver, done = self.state.driver, self.done
        limits = []
        if done and self.planned:
            limits.append(self.state.time_used / done * (self.planned - done))
        if driver.max_time is not None:
            limits.append(driver.max_time - self.time_used(now))
        return max(min(limits), 0.0) if limits else None

    def share_in_use(self, now: float) -> float | None:
        """Give the share of the offered time in which the user's code ran."""
        return self.shares(now).get("busy")

    def shares(self, now: float) -> dict[str, float]:
        """Split the offered time into `usage.PARTS` and `idle`. Empty until a trial has run."""
        until = self.time_used(now)
        periods = usage.spans(self.state, [*(self._run_ends or ()), until])
        offered = usage.offered_seconds(periods, self.gpus)
        spent = usage.spent_seconds(self._attempts(), until)
        spent.update(self._spent)
        whole = sum(spent[part] for part in usage.PARTS)
        if not offered or whole <= spent["leads"]:
            return {}
        # Trials that share a GPU have counted once in the time held, and so must their parts.
        held = (self._held + self._held_since_update(until)) * whole / (whole - spent["leads"])
        share = min(held / offered, 1.0)
        return {part: share * spent[part] / whole for part in usage.PARTS} | {"idle": 1 - share}

    def _attempts(self) -> list[Attempt]:
        return [attempt for trial in self._open for attempt in trial.attempts]

    def _held_since_update(self, until: float) -> float:
        return usage.held_seconds(self._attempts(), self._held_until, until, self.gpus)


def _settled(trial: Trial) -> bool:
    return trial.finished and (not trial.attempts or trial.attempts[-1].ended is not None)
