"""Runs the driver in a fork of its caller, since Ray ends a process whose head has died."""

import io
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from threadpoolctl import threadpool_limits

from sweep.driver.signals import STOP_SIGNALS
from sweep.errors import SweepError
from sweep.views import notebook

_caller: Connection | None = None  # set in the fork
_sending = threading.RLock()


def in_own_process(drive: Callable[[], int]) -> int:
    """Give what `drive` returns, or raise what it raises."""
    if not _can_fork():
        return drive()
    _flush()
    ours, theirs = Pipe()
    if not (pid := os.fork()):
        ours.close()
        _serve(drive, theirs)
    theirs.close()
    try:
        with ours, _passing_signals_to(pid):
            ending = _listen(ours)
    finally:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
    if isinstance(ending, BaseException):
        raise ending
    return ending


def end_process(ending: int | BaseException) -> NoReturn:
    """End the driver's process at once, from any thread, and tell its caller or its user why."""
    try:
        if _caller:
            _flush()
            _send("ending", ending)
        elif isinstance(ending, BaseException):
            print(ending, file=sys.stderr, flush=True)
    finally:
        os._exit(ending if isinstance(ending, int) else getattr(ending, "exit_status", 1))


def _can_fork() -> bool:
    """Ray's threads do not survive a fork, and macOS's own libraries do not either."""
    if "ray" not in sys.modules or sys.platform != "linux":
        return sys.platform == "linux"
    from sweep.cluster.private import has_connected

    return not has_connected()


def _serve(drive: Callable[[], int], caller: Connection) -> NoReturn:
    global _caller
    _caller = caller
    ending: int | BaseException = 1
    try:
        os.register_at_fork(after_in_child=caller.close)
        threading.Thread(target=_end_with, args=(caller,), daemon=True).start()
        for name in ("stdout", "stderr"):
            if getattr(sys, name) is not getattr(sys, f"__{name}__"):
                setattr(sys, name, _Relayed(name))
        threadpool_limits(1, "openmp")  # a fork would wait for ever for the caller's threads
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        notebook.relay = partial(_send, "cell")
        ending = drive()
    except BaseException as error:
        ending = _portable(error)
    finally:
        end_process(ending)


def _end_with(caller: Connection) -> None:
    with suppress(OSError):
        caller.poll(None)  # it sends nothing, so this is its end
    os.kill(os.getpid(), signal.SIGKILL)


def _listen(driver: Connection) -> int | BaseException:
    area = cache(notebook.output_area)
    while True:
        try:
            kind, content = driver.recv()
        except (EOFError, ConnectionError):
            return SweepError(
                "The sweep's driver was killed, or has crashed. All that trials have reported is "
                "kept.\nTo go on, call sweep.run again with the same dir."
            )
        if kind == "ending":
            ending: int | BaseException = content
            return ending
        if kind != "cell":
            print(content, end="", file=getattr(sys, kind), flush=True)
        elif show := area():
            show(content)


@contextmanager
def _passing_signals_to(pid: int) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS if main}
    for number in before:
        signal.signal(number, lambda number, _: os.kill(pid, number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _portable(error: BaseException) -> BaseException:
    """Make an error fit to be pickled, with the traceback that this would lose."""
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, SweepError):
        error.add_note(text)
    with suppress(Exception):
        pickle.loads(pickle.dumps(error))
        return error
    return SweepError(str(error)) if isinstance(error, SweepError) else RuntimeError(text)


class _Relayed(io.TextIOBase):
    """Stands for a stream that lives in the caller's memory, as a notebook's does."""

    def __init__(self, name: str) -> None:
        self._name, self._stream = name, getattr(sys, name)

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return bool(self._stream.isatty())

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def write(self, text: str) -> int:
        _send(self._name, text)
        return len(text)


def _send(kind: str, content: object) -> None:
    with _sending:
        if _caller:
            _caller.send((kind, content))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
