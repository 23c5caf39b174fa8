"""Rewrites a running sweep's report, from a process of its own that reads the journal."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

from sweep.errors import SweepError
from sweep.processes.helper import start_helper
from sweep.record.folder import Folder
from sweep.record.journal import Follower, holds_sweep
from sweep.record.location import open_folder
from sweep.views.html import write_report

LONG_PERIOD = 60.0  # seconds between rewrites in a bucket, and once a sweep is half an hour old
LAST_WRITE = 2.0  # seconds that an interrupted driver waits for its page to say so


class LiveReport:
    """Keeps `report.html` current while open, on `share` of a core at most.

    A sweep shorter than `period` pays nothing.
    """

    def __init__(self, folder: Folder, period: float = 10.0, share: float = 0.03) -> None:
        self._task = folder.location, period, share
        self._helper: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._timer = threading.Timer(period, self._start)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._helper is None:
            return
        process, connection = self._helper
        if kind is None:
            process.terminate()  # the driver writes the last page itself
        connection.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(LAST_WRITE)
        finally:
            process.kill()
            process.wait()

    def _start(self) -> None:
        with suppress(OSError):  # no sweep is worth less than its page
            silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._helper = start_helper(_serve, **silent)
            self._helper[1].send(self._task)


def _serve(driver: Connection) -> None:
    """Rewrite the page until the driver is gone, and then once more."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that no partial file stays
    os.nice(10)
    location, period, share = driver.recv()
    folder = open_folder(location)
    follower, gone, behind = Follower(folder), False, False
    while True:
        cost = 0.0
        with suppress(SweepError, OSError):  # the driver tells of trouble with the storage
            behind |= bool(follower.poll())
            began = time.process_time()
            if gone:
                follower.state.interrupt()
            # In a bucket, a write would bring back a folder that has been removed.
            if (behind or gone) and holds_sweep(folder):
                write_report(folder, follower.state)
                behind, cost = False, time.process_time() - began
        if gone:
            return
        aged = min(follower.state.time_used / 30, LONG_PERIOD) if folder.is_local else LONG_PERIOD
        gone = driver.poll(max(period, aged, cost / share))
