"""Journals events, and lets the display and the checkpoint cleaner follow them."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from sweep.engine.cleaner import CheckpointCleaner
from sweep.errors import SweepError
from sweep.policy.base import Policy
from sweep.processes.stopwatch import Stopwatch
from sweep.record import events as ev
from sweep.record.journal import Journal
from sweep.record.state import SweepState

LONGEST_TURN = 5.0  # of the driver's loop; a longer one means that the driver was away
_LEAST_AWAY = 2.0


class Clocks(NamedTuple):
    wall: Callable[[], float]
    awake: Callable[[], float]  # monotonic, and still while the driver is away


class Observer(Protocol):
    """Shows a running sweep to the user."""

    def notice(self, text: str) -> None: ...
    def output(self, trial_number: int, line: str) -> None: ...
    def event(self, event: ev.Event, state: SweepState) -> None: ...
    def tick(self, state: SweepState) -> None: ...


class Recorder:
    def __init__(
        self, journal: Journal, observer: Observer, policy: Policy, clocks: Clocks | None = None
    ) -> None:
        self.journal, self.observer = journal, observer
        self._wall, self.awake = clocks or Clocks(time.time, Stopwatch(LONGEST_TURN))
        self._offset = self._wall() - self.awake()
        self._cleaner = CheckpointCleaner(journal.folder, observer.notice, policy)
        self._cleaner.tidy_all(journal.state)

    def now(self) -> float:
        """Read the wall clock, and record if it has jumped or run on without the driver."""
        now = self._wall()
        if abs(away := now - self.awake() - self._offset) > _LEAST_AWAY:
            self._offset += away
            self.record(ev.Away(away, time=now))
        return now

    def record(self, *events: ev.Event) -> None:
        state = self.journal.state
        self.journal.append(*events)
        for event in events:
            self.observer.event(event, state)
        self._cleaner.tidy(state, *events)

    def close(self) -> None:
        with suppress(SweepError):  # the last record says what is wrong with the journal
            self.now()  # a driver may be stopped as it wakes, and that time is not used either
        self._cleaner.close()
