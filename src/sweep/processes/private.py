"""Every use of CPython's private API: how a process starts others, and exits."""

import atexit
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing import util
from typing import NoReturn

from sweep import patching


def clear_exit_handlers() -> None:
    atexit._clear()


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()
    run_finalizers()  # or the semaphores of spawned children would stay in /dev/shm


def run_finalizers() -> None:
    patching.require(util, "_run_finalizers")(0)


def end_executors() -> None:
    """Let thread and process pools finish their work and end, as Python does first at exit."""
    for handler in reversed(patching.require(threading, "_threading_atexits")):
        handler()


def reset_start_method(default: str | None) -> None:
    """Leave multiprocessing's start method open, with this one for a task that sets none."""
    multiprocessing.set_start_method(None, force=True)
    if default:
        shared = patching.require(multiprocessing.context, "_default_context")
        patching.replace(shared, "_default_context", multiprocessing.get_context(default))


def instead_of_hard_exit(action: Callable[[int], NoReturn]) -> AbstractContextManager[None]:
    return patching.replaced(os, "_exit", action)


def at_exit(action: Callable[[], None]) -> None:
    """Call `action` when this process ends. Unlike atexit, this works in multiprocessing's."""
    util.Finalize(None, action, exitpriority=0)


def before_hard_exit(action: Callable[[int], None]) -> None:
    """Call `action` with the status when this process, but no fork of it, calls `os._exit`."""
    exit_now, pid = os._exit, os.getpid()

    def announce(status: int) -> NoReturn:
        if os.getpid() == pid:
            action(status)
        exit_now(status)

    patching.replace(os, "_exit", announce)
