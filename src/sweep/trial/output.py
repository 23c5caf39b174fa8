"""Sends a rank's output to its log, and rank 0's printed lines to the console as well."""

import faulthandler
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

STACK_SIGNAL = signal.SIGUSR2
_LONGEST_LINE = 2000


class _Echo(io.TextIOWrapper):
    def __init__(self, echo: Callable[[list[str]], None]) -> None:
        super().__init__(_stream(1), "utf-8", "backslashreplace", line_buffering=True)
        self._echo = echo
        self._pid = os.getpid()
        self._partial = ""

    def write(self, text: str) -> int:
        written = super().write(text)
        *lines, rest = (self._partial + text).split("\n")
        self._partial = rest[:_LONGEST_LINE]
        # Progress bars redraw with a carriage return, and belong in the log alone.
        lines = [line[:_LONGEST_LINE] for line in lines if line.strip() and "\r" not in line]
        if lines and os.getpid() == self._pid:
            self._echo(lines)
        return written


def _stream(descriptor: int) -> Any:
    return open(descriptor, "wb", closefd=False)


def redirect_output(log: Path, echo: Callable[[list[str]], None] | None) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stderr = io.TextIOWrapper(_stream(2), "utf-8", "backslashreplace", line_buffering=True)
    sys.stdout = _Echo(echo or (lambda lines: None))
    logging.getLogger().handlers.clear()  # a Ray worker's, which would defeat `basicConfig`
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the embedded Ray blocks Ctrl-C
    faulthandler.enable(2)
    faulthandler.register(STACK_SIGNAL, 2)
