"""Ends every process that descends from ours, however it detached itself.

Members carry a mark: a random value in a resource limit that Linux no longer enforces. Unlike a
process group or an environment variable, it survives `setsid`, `exec` and a new process title.
Where no such limit can be set (macOS), members are known by a variable and by their session.

This file is also the reaper's script, so it imports nothing from the package.
"""

import os
import resource
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil

LEASE = 15.0  # seconds without the cluster's head, after which a tree ends itself
FENCE = LEASE + 5  # after which it has surely done so
RLIMIT_LOCKS = 10
_LIMITS = (RLIMIT_LOCKS, resource.RLIMIT_RSS)  # gVisor lets only the second be set
_LEAST_MARK = 2**40
_VARIABLE = "SWEEP_PROCESS_TREE"


class Lease(NamedTuple):
    """What a process needs to count as part of a Ray cluster."""

    host: str  # of the head
    port: int
    raylet: int  # its process id, or 0 if that is unknown

    def head_answers(self) -> bool:
        with suppress(OSError), socket.create_connection((self.host, self.port), timeout=2):
            return True
        return False


class ProcessTree:
    """A set of processes that ends with `close`, or when the process that made it dies.

    With a lease, it also ends with the raylet, and whenever the head has been silent for `LEASE`.
    """

    def __init__(self, mark: int | None = None, lease: Lease | None = None) -> None:
        self.mark = mark or _LEAST_MARK + secrets.randbits(40)
        watched, self._lifeline = os.pipe()
        arguments = [os.getpid(), self.mark, watched, *(lease or ())]
        # Not our child: when a raylet dies, its workers kill their children on the way out.
        detach = ["/bin/sh", "-c", '"$@" >/dev/null & echo $!', "sh"]
        reaper = subprocess.check_output(
            [*detach, sys.executable, "-P", __file__, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[watched],
            start_new_session=True,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != _VARIABLE},
        )
        os.close(watched)
        self._reaper = psutil.Process(int(reaper))
        for limit in _limits():  # it must outlive an enclosing tree, or ours would be left behind
            resource.prlimit(self._reaper.pid, limit, (resource.getrlimit(limit)[1],) * 2)

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Add to the tree every process that is started inside."""
        before = {limit: resource.getrlimit(limit) for limit in _limits()}
        _pass_on(self.mark)
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None)
            for limit, values in before.items():
                resource.setrlimit(limit, values)

    def close(self) -> None:
        end_tree(self.mark)
        if self._lifeline >= 0:
            with suppress(psutil.Error):
                self._reaper.kill()
            os.close(self._lifeline)
            self._lifeline = -1


def join_tree(mark: int) -> None:
    """Make this process, and all that it starts from now on, members."""
    _pass_on(mark)
    if not _limits():  # others cannot read a variable that was set after `exec`
        with _register(mark).open("a") as file:
            print(os.getpid(), file=file)


def end_tree(mark: int, patience: float = 60) -> bool:
    """Kill every member but the caller, and say whether all were gone in time."""
    deadline = time.monotonic() + patience
    while found := members(mark):
        for pid in found:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    _register(mark).unlink(missing_ok=True)
    return True


def members(mark: int) -> list[int]:
    joined: set[int] = set()
    with suppress(FileNotFoundError):
        joined = set(map(int, _register(mark).read_text().split()))
    return [pid for pid in psutil.pids() if pid != os.getpid() and _is_member(pid, mark, joined)]


def _is_member(pid: int, mark: int, joined: set[int]) -> bool:
    try:
        if _limits():
            marked = resource.prlimit(pid, _limits()[0])[0] == mark
        else:
            marked = not joined.isdisjoint((pid, os.getsid(pid)))
            marked = marked or psutil.Process(pid).environ().get(_VARIABLE) == str(mark)
        if not marked:
            return False
        process = psutil.Process(pid)
        # A zombie's other threads may still hold its device.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except (OSError, psutil.Error):
        return False


def _pass_on(mark: int) -> None:
    for limit in _limits():
        resource.setrlimit(limit, (mark, resource.getrlimit(limit)[1]))
    if not _limits():
        os.environ[_VARIABLE] = str(mark)


@cache
def _limits() -> tuple[int, ...]:
    """Pick the limit that can hold a mark here, if there is one."""
    for limit in _LIMITS if sys.platform == "linux" else ():
        with suppress(OSError, ValueError):
            if (values := resource.getrlimit(limit))[1] == resource.RLIM_INFINITY:
                resource.setrlimit(limit, values)
                resource.prlimit(os.getpid(), limit, values)
                return (limit,)
    return ()


def _register(mark: int) -> Path:
    return Path(tempfile.gettempdir(), f"sweep-tree-{mark}")


def watch_head(lease: Lease, on_silence: Callable[[], object]) -> Callable[[], None]:
    """Call `on_silence` from a thread, each second that the lease is over. Gives a way to stop."""
    stopped = threading.Event()

    def watch() -> None:
        heard = time.monotonic()
        while not stopped.wait(1):
            asked = time.monotonic()
            if lease.head_answers():
                heard = asked
            elif time.monotonic() - heard > LEASE and not stopped.is_set():
                on_silence()

    threading.Thread(target=watch, daemon=True).start()
    return stopped.set


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE and process.is_running())
    return False


def _reap(owner: int, mark: int, lifeline: int, lease: Lease | None) -> None:
    if lease:
        watch_head(lease, lambda: end_tree(mark))
    with suppress(psutil.Error):
        process = psutil.Process(owner)
        raylet = psutil.Process(lease.raylet) if lease and lease.raylet else process
        pipe = Connection(lifeline)  # tells at once, unless a fork of the owner holds it open
        while _lives(process) and not pipe.poll(0.2):
            if not _lives(raylet):  # Ray's own check takes a zombie for a live raylet
                process.kill()
    end_tree(mark)


if __name__ == "__main__":
    _owner, _mark, _lifeline = map(int, sys.argv[1:4])
    _lease = Lease(sys.argv[4], *map(int, sys.argv[5:])) if sys.argv[4:] else None
    _reap(_owner, _mark, _lifeline, _lease)
