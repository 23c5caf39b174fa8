"""Journals the warnings about a running sweep's winner as they arise."""

from collections.abc import Callable

from sweep.config.job import Job
from sweep.engine.review import review
from sweep.record import events as ev
from sweep.record.state import SweepState

MOST_OF_A_KIND = 5


class WarningLog:
    def __init__(
        self,
        job: Job,
        state: SweepState,
        record: Callable[[ev.Event], None],
        clock: Callable[[], float],
    ) -> None:
        self._job, self._state, self._record, self._clock = job, state, record, clock
        self._changed, self._reviewed = False, 0  # the endings at the last review

    def warn(self, kind: str, text: str) -> None:
        """Put a lasting warning beside the winner."""
        said = [each["text"] for each in self._state.warned if each["kind"] == kind]
        if text not in said and len(said) < MOST_OF_A_KIND:
            self._record(ev.Warned(kind, text, time=self._clock()))

    def released(self) -> None:
        self._changed = True

    def tick(self) -> None:
        # A review reads every point, so a long sweep gathers several endings for one.
        if self._changed and self._state.endings >= 1.05 * self._reviewed:
            self._changed, self._reviewed = False, self._state.endings
            for event in review(self._job, self._state, self._clock()):
                self._record(event)
