"""Stores a trial's checkpoints in the background, one at a time."""

import threading
from collections.abc import Callable, Collection


class Writer:
    """Runs one job while at most one more waits. A job's error is raised by a later call."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: tuple[int, Callable[[], None]] | None = None
        self._busy = False
        self._error: BaseException | None = None

    def make_room(self, needed: Collection[int]) -> int | None:
        """Wait until a job can be added. One that waits and is not needed goes: give its step."""
        with self._changed:
            dropped = None
            if self._waiting and self._waiting[0] not in needed:
                dropped, self._waiting = self._waiting[0], None
            self._changed.wait_for(lambda: not self._waiting)
        return dropped

    def add(self, step: int, job: Callable[[], None]) -> None:
        with self._changed:
            if self._busy:
                self._waiting = step, job
            else:
                self._busy = True
                threading.Thread(target=self._work, args=([job],), daemon=True).start()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)
        self.check()

    def check(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _work(self, jobs: list[Callable[[], None]]) -> None:
        while jobs:
            try:
                jobs.pop()()  # nothing else may hold on to its snapshot
            except BaseException as error:
                self._error = error
            with self._changed:
                jobs, self._waiting = [self._waiting[1]] if self._waiting else [], None
                self._busy = bool(jobs)
                self._changed.notify_all()
