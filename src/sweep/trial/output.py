"""Sends a rank's output to its log, and rank 0's printed lines to the console as well."""

import faulthandler
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from sweep.config.secrets.mask import hide
from sweep.trial.log import LogPipe

STACK_SIGNAL = signal.SIGUSR2
_LONGEST_LINE = 2000
_BURST, _LINES_A_SECOND = 200, 10  # that are echoed; the log has them all


class _Echo(io.TextIOWrapper):
    def __init__(self, echo: Callable[[list[str]], None]) -> None:
        super().__init__(_stream(1), "utf-8", "backslashreplace", line_buffering=True)
        self._echo = echo
        self._pid = os.getpid()
        self._partial = ""
        self._allowance, self._counted = float(_BURST), time.monotonic()
        self._flooded = False

    def write(self, text: str) -> int:
        written = super().write(text)
        *lines, rest = (self._partial + text).split("\n")
        self._partial = rest[: 4 * _LONGEST_LINE]  # so that no secret is cut before it is masked
        # Progress bars redraw with a carriage return, and belong in the log alone.
        lines = [line for line in lines if line.strip() and "\r" not in line]
        if lines and os.getpid() == self._pid:
            self._pass_on(lines)
        return written

    def _pass_on(self, lines: list[str]) -> None:
        before, self._counted = self._counted, time.monotonic()
        self._allowance = min(_BURST, self._allowance + (self._counted - before) * _LINES_A_SECOND)
        shown = [hide(line)[:_LONGEST_LINE] for line in lines[: int(self._allowance)]]
        self._allowance -= len(shown)
        if len(shown) < len(lines) and not self._flooded:
            self._flooded = True
            shown.append("(It prints too much to show here. Its log has all the lines.)")
        if shown:
            self._echo(shown)


def _stream(descriptor: int) -> Any:
    return open(descriptor, "wb", closefd=False)


def redirect_output(log: LogPipe, echo: Callable[[list[str]], None] | None) -> None:
    log.attach()
    sys.stderr = io.TextIOWrapper(_stream(2), "utf-8", "backslashreplace", line_buffering=True)
    sys.stdout = _Echo(echo or (lambda lines: None))
    logging.getLogger().handlers.clear()  # a Ray worker's, which would defeat `basicConfig`
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the embedded Ray blocks Ctrl-C
    faulthandler.enable(2)
    faulthandler.register(STACK_SIGNAL, 2)
