"""Keeps the searcher informed, and a suggestion ready where that saves GPU time."""

from typing import Literal

from sweep.engine.thinker import Suggestion, Thinker
from sweep.record.state import CANNOT_WIN, SweepState, Trial
from sweep.search.base import Observation, Params

_FRESH_FOR = 20.0  # seconds, or a hundred times what a new suggestion costs if that is more


class Proposals:
    def __init__(self, state: SweepState, thinker: Thinker, timed: bool) -> None:
        self._state, self._thinker, self._timed = state, thinker, timed
        self._changed = set(range(len(state.trials)))
        self._warm = {
            position: _observation(state, warm.params, warm.status, warm.curve, None)
            for position, warm in enumerate(state.warm)
        }
        self._asked_at: float | None = None
        self._ready: Suggestion | None = None
        self._prefetched = self.exhausted = False

    def note(self, trial_number: int) -> None:
        self._changed.add(trial_number)

    def prepare(self, now: float) -> None:
        if self._asked_at is None and not self.exhausted:
            offset, trials = len(self._state.warm), self._state.trials
            changes = {offset + number: self._observe(trials[number]) for number in self._changed}
            self._thinker.ask(self._warm | changes)
            self._warm, self._changed, self._asked_at = {}, set(), now

    def take(self, now: float) -> Params | None:
        """The next point, or None while it is being worked out, or if there is none."""
        self.prepare(now)
        self._ready = self._ready or self._thinker.answer()
        if self._ready is None or self._asked_at is None:
            return None
        suggestion, age = self._ready, now - self._asked_at
        self._ready = self._asked_at = None
        if suggestion.params is None:
            self.exhausted = True
        elif self._prefetched and self._changed and age > max(_FRESH_FOR, 100 * suggestion.seconds):
            self._prefetched = False
            return self.take(now)
        self._prefetched = False
        return suggestion.params

    def prefetch(self, now: float) -> None:
        """Think ahead. The answer is dropped if it has gone stale by the time it is needed."""
        self.prepare(now)
        self._prefetched = True

    def _observe(self, trial: Trial) -> Observation:
        seconds = None
        if self._timed and trial.reports:
            seconds = running_seconds(trial, until=trial.reports[-1].time)
        return _observation(
            self._state, trial.params, trial.status, curve(self._state, trial), seconds
        )


def curve(state: SweepState, trial: Trial) -> list[tuple[int, float]]:
    scores = ((report.step, report.metrics.get(state.driver.metric)) for report in trial.reports)
    return [(step, score) for step, score in scores if score is not None]


def running_seconds(trial: Trial, until: float) -> float:
    return sum(max(0.0, min(a.ended or until, until) - a.started) for a in trial.attempts)


def _observation(
    state: SweepState,
    params: Params,
    status: str,
    scores: list[tuple[int, float]],
    seconds: float | None,
) -> Observation:
    seen: Literal["running", "completed", "pruned", "failed"] = "running"
    if status in CANNOT_WIN:
        seen = "failed"
    elif status in ("completed", "pruned"):
        seen = "completed" if status == "completed" else "pruned"
    steps, losses = [step for step, _ in scores], [state.loss(score) for _, score in scores]
    return Observation(params, seen, steps, losses, seconds)
