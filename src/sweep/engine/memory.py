"""Decides whom a kill for memory is charged to. The victim is often not the culprit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

_CLEARLY_MORE = 1.5
_RECENT = 5.0  # seconds for which a trial that has ended may still explain a kill
_GAP = 3.0  # seconds without a reading, in which a trial may have grown unseen


@dataclass
class _Use:
    node: str
    read: float  # by the wall clock, which also runs while the driver is away
    held: int = 0
    unseen: float = -math.inf  # when a gap in its readings was last noticed
    ended: float | None = None


class Memory:
    def __init__(self, clock: Callable[[], float], wall: Callable[[], float]) -> None:
        self._clock, self._wall = clock, wall
        self._uses: dict[int, _Use] = {}
        self.most_trials: int | None = None  # at once, until one finishes

    def started(self, trial: int, node: str) -> None:
        self._uses[trial] = _Use(node, self._wall())

    def note(self, trial: int, held: int) -> None:
        if use := self._uses.get(trial):
            self._look_for_gap(use)
            use.held, use.read = held, self._wall()

    def held(self, trial: int) -> int:
        return self._uses[trial].held if trial in self._uses else 0

    def released(self, trial: int, finished: bool) -> None:
        if use := self._uses.get(trial):
            self._look_for_gap(use)
            use.ended = self._clock()
        self._uses = self._current()
        if finished:
            self.most_trials = None

    def excuses(self, victim: int | None, others: int) -> bool:
        """Say whether other trials may have caused this kill, and if so make room.

        `others` counts those that still run. No victim: a supervisor was killed as it started.
        """
        uses = self._current()
        own = uses.pop(victim, None) if victim is not None else None
        if own is None or own.ended is not None:  # it had taken nothing yet
            rivals = list(uses.values())
        else:
            rivals = [use for use in uses.values() if use.node == own.node]
            if all(own.held > _CLEARLY_MORE * use.held and self._is_known(use) for use in rivals):
                return False
        if not rivals:
            return False
        largest = max(rivals, key=lambda use: use.held)
        if largest.ended is None or largest.held <= _CLEARLY_MORE * (own.held if own else 0):
            self.most_trials = max(1, min(others, self.most_trials or others))
        return True

    def _look_for_gap(self, use: _Use) -> None:
        if use.ended is None and abs(self._wall() - use.read) > _GAP:
            use.unseen = self._clock()

    def _is_known(self, use: _Use) -> bool:
        """Say whether a reading is evidence. The first ones after a gap may be from before it."""
        self._look_for_gap(use)
        return self._clock() - use.unseen > _RECENT

    def _current(self) -> dict[int, _Use]:
        since = self._clock() - _RECENT
        return {n: use for n, use in self._uses.items() if use.ended is None or use.ended > since}
