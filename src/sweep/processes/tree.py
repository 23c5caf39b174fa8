"""Ends every process that descends from ours, however it detached itself.

Members carry a mark: a random value in a resource limit that Linux no longer enforces. Unlike a
process group or an environment variable, it survives `setsid`, `exec` and a new process title.
Where there is no such limit (macOS), the mark is an environment variable.

This file is also the reaper's script, so it imports nothing from the package.
"""

import os
import resource
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_RLIMIT_LOCKS = 10
_VARIABLE = "SWEEP_PROCESS_TREE"
_LINUX = sys.platform == "linux"


class ProcessTree:
    """A set of processes that ends with `close`, or when the process that made it dies."""

    def __init__(self, mark: int | None = None) -> None:
        self.mark = mark or 2**40 + secrets.randbits(40)
        self._reaper = subprocess.Popen(
            [sys.executable, "-P", __file__, str(os.getpid()), str(self.mark)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            cwd="/",
        )
        if _LINUX:  # it must outlive an enclosing tree, or ours would be left behind
            hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
            resource.prlimit(self._reaper.pid, _RLIMIT_LOCKS, (hard, hard))

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Add to the tree every process that is started inside."""
        limit = resource.getrlimit(_RLIMIT_LOCKS) if _LINUX else None
        join_tree(self.mark)
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None)
            if limit:
                resource.setrlimit(_RLIMIT_LOCKS, limit)

    def close(self) -> None:
        end_tree(self.mark)
        self._reaper.kill()
        self._reaper.wait()


def join_tree(mark: int) -> None:
    """Make this process, and all that it starts from now on, members."""
    if _LINUX:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    else:
        os.environ[_VARIABLE] = str(mark)


def end_tree(mark: int, patience: float = 60) -> bool:
    """Kill every member but the caller, and say whether all were gone in time."""
    deadline = time.monotonic() + patience
    while members := [pid for pid in psutil.pids() if _is_member(pid, mark)]:
        if time.monotonic() > deadline:
            return False
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    return True


def _is_member(pid: int, mark: int) -> bool:
    if pid == os.getpid():
        return False
    try:
        if not _LINUX:
            return psutil.Process(pid).environ().get(_VARIABLE) == str(mark)
        if resource.prlimit(pid, _RLIMIT_LOCKS)[0] != mark:
            return False
        process = psutil.Process(pid)
        # A zombie's other threads may still hold its device.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except (OSError, psutil.Error):
        return False


if __name__ == "__main__":
    while os.getppid() == int(sys.argv[1]):
        time.sleep(0.2)
    end_tree(int(sys.argv[2]))
