"""Makes a trial's process start children and end as a program of its own does."""

import multiprocessing
import signal
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from types import FrameType, ModuleType

import psutil

from sweep.processes import private

PATIENCE = 10.0  # seconds for which threads and children may all be idle
_BUSY = 0.05  # of one CPU
_Worker = threading.Thread | BaseProcess
_is_trial = False


def become_trial() -> None:
    """Give this process over to a task, which may choose the start method. The default is fork."""
    global _is_trial
    _is_trial = True
    private.reset_start_method("fork" if sys.platform == "linux" else None)


def set_main(module: ModuleType) -> None:
    """Make a module the trial's `__main__`, for objects that go to child processes and back."""
    if _is_trial:
        sys.modules["__main__"] = sys.modules["__mp_main__"] = module


def is_good_exit(error: BaseException) -> bool:
    """Say whether this is `sys.exit(0)`. A subclass is not: Lightning raises one on SIGTERM."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return type(error) is SystemExit and error.code in (None, 0) and not on_signal(frames)


def on_signal(frames: Iterable[FrameType]) -> bool:
    """Say whether one of these frames is a signal's handler, which ends a task unfinished."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(h, "func", h), "__code__", None) for h in handlers}
    return any(frame.f_code in codes for frame in frames)


class Background:
    """The threads and child processes of a task that Python would wait for at exit."""

    def begin(self) -> None:
        self._before = {*threading.enumerate(), *multiprocessing.active_children()}

    def wait(self) -> None:
        """Wait while they work. Idle ones may await code after `main()`, which no trial runs."""
        if not _is_trial or not self._running():
            return
        ending = threading.Thread(target=self._end, daemon=True)
        ending.start()
        while True:
            used = _cpu_time()
            ending.join(PATIENCE)
            if not ending.is_alive():
                return
            if abs(_cpu_time() - used) < _BUSY * PATIENCE:
                names = ", ".join(worker.name for worker in self._running())
                print(f"The task has ended, and left these idle: {names}", file=sys.stderr)
                return

    def _running(self) -> list[_Worker]:
        found: list[_Worker] = [*threading.enumerate(), *multiprocessing.active_children()]
        return [worker for worker in found if not worker.daemon and worker not in self._before]

    def _end(self) -> None:
        private.end_executors()
        while threads := [w for w in self._running() if isinstance(w, threading.Thread)]:
            threads[0].join()
        private.run_finalizers()  # which ends managers and pools
        for child in self._running():
            child.join()


def _cpu_time() -> float:
    total, this = 0.0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
