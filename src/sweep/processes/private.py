"""Every use of CPython's private API: what happens when a process exits."""

import atexit
import os
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import NoReturn

from sweep import patching


def clear_exit_handlers() -> None:
    atexit._clear()


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def at_exit(action: Callable[[], None]) -> None:
    """Call `action` when this process ends. Unlike atexit, this works in multiprocessing's."""
    Finalize(None, action, exitpriority=0)


def before_hard_exit(action: Callable[[int], None]) -> None:
    """Call `action` with the status when this process, but no fork of it, calls `os._exit`."""
    exit_now, pid = os._exit, os.getpid()

    def announce(status: int) -> NoReturn:
        if os.getpid() == pid:
            action(status)
        exit_now(status)

    patching.replace(os, "_exit", announce)
