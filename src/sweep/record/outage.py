"""Repeats a store's failed requests, for minutes, unless a signal asks for the end.

pyarrow's own retries say nothing, and no signal can end them.
"""

import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from sweep.errors import SweepError
from sweep.record.folder import StorageStopped
from sweep.text import resume_command

T = TypeVar("T")
PATIENCE = 600.0  # seconds
BRIEF = 2.0  # a failure that passes within this time is not worth a word
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_WINDING_UP = 60.0  # once patience has run out, the requests that close the sweep get none

_brief = ContextVar("brief", default=False)
_jitter = random.SystemRandom()  # a trial's seeded generator is not ours to draw from


class Unavailable(SweepError):
    """A request failed in a way that may pass."""

    def __init__(self, message: str, throttled: bool = False) -> None:
        super().__init__(message)
        self.throttled = throttled


class Abandoned(StorageStopped):
    """A signal ended the wait for a store. The exit status is that signal's."""


class _Stop:
    def __init__(self, signal: str, exit_status: int) -> None:
        self.signal, self.exit_status = signal, exit_status
        self.abandoned: set[Patience] = set()

    def error(self, location: str) -> Abandoned:
        error = Abandoned(
            f"Stopped by {self.signal} while {location} was not answering.",
            f"What was recorded is whole. Continue with:  {resume_command(location)}",
        )
        error.exit_status = self.exit_status
        return error


_stop: _Stop | None = None


def hurry(signal: str, exit_status: int) -> None:
    """Cut every wait for a store short, in all threads. Takes no lock, so a handler may call it."""
    global _stop
    _stop = _Stop(signal, exit_status)


def calm() -> None:
    """Undo `hurry`."""
    global _stop
    _stop = None


@contextmanager
def briefly() -> Iterator[None]:
    """Spend only moments on this thread's requests, for work that may be left undone."""
    token = _brief.set(True)
    try:
        yield
    finally:
        _brief.reset(token)


class Patience:
    """What the threads of a process know about one store."""

    def __init__(self) -> None:
        self.reached = False  # until then, silence more likely means a wrong address
        self._waiting: dict[str, object] = {}  # holds the request that announced the outage
        self._ran_out = -math.inf

    def retry(self, location: str, request: Callable[[], T]) -> T:
        """Call `request`, which must be safe to repeat, until it no longer raises `Unavailable`."""
        began, first_failure, pause = time.monotonic(), math.inf, _FIRST_PAUSE
        try:
            while True:
                if (stop := _stop) and self in stop.abandoned:
                    raise stop.error(location)
                try:
                    result = request()
                except Unavailable as error:
                    first_failure = min(first_failure, time.monotonic())
                    if time.monotonic() - began >= BRIEF or self._is_spent():
                        self._persist(location, request, error, first_failure)
                else:
                    self.reached = True
                    if self._waiting.get("first") is request:
                        _say(f"{location} answers again.")
                    return result
                self._rest(pause * _jitter.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE if self._waiting else BRIEF / 4)
        finally:
            if self._waiting.get("first") is request:
                self._waiting.clear()

    def _persist(self, location: str, request: object, error: Unavailable, since: float) -> None:
        """Raise unless a request that has failed for more than a moment should be tried again."""
        if _brief.get():
            raise error
        if stop := _stop:
            stop.abandoned.add(self)
            raise stop.error(location) from error
        if not (self.reached or error.throttled):
            raise error
        if time.monotonic() - since >= PATIENCE:
            self._ran_out = time.monotonic()
        if self._is_spent():
            raise Unavailable(f"Gave up after {PATIENCE / 60:g} minutes. {error}") from error
        if not self._waiting and self._waiting.setdefault("first", request) is request:
            cause = str(error).partition("\n")[0]
            _say(f"The store is not answering. Trying for up to {PATIENCE / 60:g} minutes. {cause}")

    def _is_spent(self) -> bool:
        return time.monotonic() - self._ran_out < _WINDING_UP

    def _rest(self, seconds: float) -> None:
        stop, until = _stop, time.monotonic() + (min(seconds, BRIEF / 4) if _stop else seconds)
        while _stop is stop and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


def _say(text: str) -> None:
    with suppress(OSError):  # a closed terminal is no reason to give up
        print(text, file=sys.stderr, flush=True)
