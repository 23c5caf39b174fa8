"""Turns the signals that stop a sweep into one exception, raised where that is safe."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from typing import Any, Self

from sweep.record import outage

_EXIT_STATUS = {signal.SIGINT: 130, signal.SIGTERM: 75, signal.SIGUSR1: 75, signal.SIGHUP: 75}
STOP_SIGNALS = tuple(_EXIT_STATUS)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = _EXIT_STATUS[signal.Signals(number)]


class StopRequested(Interrupted):
    """The `stop` command asks for the end, after which no scheduler is to run the job again."""

    def __init__(self) -> None:
        KeyboardInterrupt.__init__(self, "the stop command")
        self.exit_status = 0


class Signals:
    """Raises `Interrupted` on a stop signal.

    It does so at once until `defer` is called, as nothing is recorded yet. Then only in `check`.
    A wait for a store that does not answer ends with `outage.Abandoned`, of the same exit status.
    """

    def __init__(self) -> None:
        self._received: int | None = None
        self.deferred = False
        self._before: dict[signal.Signals, Any] = {}
        self._arrivals, self._closers = -1, ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.getsignal(number) for number in _EXIT_STATUS}
            if self._before[signal.SIGHUP] == signal.SIG_IGN:  # under nohup
                del self._before[signal.SIGHUP]
            self._arrivals, writer = os.pipe()
            for end in self._arrivals, writer:
                os.set_blocking(end, False)
                self._closers.callback(os.close, end)
            earlier = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            self._closers.callback(signal.set_wakeup_fd, earlier)
            self.check()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        self._closers.close()
        if self._received is not None:
            outage.calm()

    def defer(self) -> None:
        self.deferred = True

    def check(self) -> None:
        for number in self._before:
            if signal.getsignal(number) != self._handle:  # Tune takes SIGUSR1 for itself
                signal.signal(number, self._handle)
        if interruption := self.interruption:
            raise interruption

    @property
    def interruption(self) -> Interrupted | None:
        return None if self._received is None else Interrupted(self._received)

    def arrived(self) -> Interrupted | None:
        """Also find a signal that the main thread, stuck in C code, has not handled."""
        numbers = b""
        with suppress(OSError):
            numbers = os.read(self._arrivals, 2**16)
        return self.interruption or next(
            (Interrupted(n) for n in numbers if n in self._before), None
        )

    def _handle(self, number: int, frame: object) -> None:
        first, self._received = self._received is None, self._received or number
        if first:
            interruption = Interrupted(number)
            outage.hurry(str(interruption), interruption.exit_status)
            if not self.deferred:
                raise interruption
