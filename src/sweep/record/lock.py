"""Locks a sweep's folder, so that it has one driver.

A driver writes a claim under a name of its own and then looks for others; it holds the lock if it
sees none. That needs only storage that lists what was written: no flock, no conditional write.
A claim is never rewritten, so one that was taken away stays away.
"""

import math
import os
import random
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import msgspec
import psutil

from sweep.errors import SweepError, UsageError
from sweep.record.folder import Folder
from sweep.record.outage import briefly

LOCKS = ".lock"
LEASE = 15.0  # seconds without a sign of life after which a driver elsewhere counts as dead
_BEATS_PER_LEASE = 8
_PROBE = f"{LOCKS}/probe"
_left_behind: set[str] = set()  # claims that this process gave up, but could not remove


class Claim(msgspec.Struct):
    host: str
    pid: int
    machine: str  # within which the pid means something
    born: float  # the process's start, in seconds since boot
    place: str  # tells the folder from a copy of it
    since: float
    lease: float

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.since))
        return f"process {self.pid} on {self.host}, since {since}"


class Lock:
    def __init__(self, folder: Folder, notice: Callable[[str], None], lease: float = LEASE) -> None:
        self._folder, self._notice, self._lease = folder, notice, lease
        self._name = ""
        self._confirmed = -math.inf
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="sweep-lock", daemon=True)
        self.outwaited = False  # the last holder went silent, and may yet wake

    @property
    def draft(self) -> str:
        """A file of the holder's that is taken away with the lock."""
        return f"{self._name}.draft"

    def acquire(self) -> None:
        folder, pid = self._folder, os.getpid()
        while True:
            for name, claim in _claims(folder).items():
                self._evict(name, claim)
            self._name = f"{LOCKS}/{token_hex(8)}"
            try:
                folder.write_bytes(f"{self._name}.beat", b"")
                host, place = socket.gethostname(), _place(folder)
                mine = Claim(host, pid, _machine(), _born(pid), place, time.time(), self._lease)
                folder.write_bytes(f"{self._name}.json", msgspec.json.encode(mine))
                if list(_claims(folder)) == [self._name]:
                    break
            except BaseException:
                self.release()
                raise
            _withdraw(folder, self._name)  # two came at once: both step back
            time.sleep(random.SystemRandom().uniform(0, 0.3))
        self._renewer.start()

    def check(self) -> None:
        asked = time.monotonic()
        if self._folder.modified(f"{self._name}.json") is None:
            self._confirmed = -math.inf
            others = [str(claim) for claim in _claims(self._folder).values() if claim]
            cause = f"it passed to {others[0]}" if others else "it was taken, moved or deleted"
            raise SweepError(f"This driver lost its lock on {self._folder} and stops: {cause}.")
        self._confirmed = asked

    def check_if_due(self) -> None:
        """Check, unless that costs a request and the last check is only a beat or two old."""
        age = time.monotonic() - self._confirmed
        if self._folder.is_local or age > 2 * self._lease / _BEATS_PER_LEASE:
            self.check()

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        try:
            with briefly():
                _withdraw(self._folder, self._name)
        except SweepError:  # it is taken over like any dead one
            _left_behind.add(self._name)

    def _evict(self, name: str, claim: Claim | None) -> None:
        alive = _is_alive(self._folder, claim)
        if claim and alive is None:
            self._notice(
                f"{self._folder} is locked by {claim}. Waiting up to {claim.lease:g} s to see"
                " whether that driver is alive."
            )
            alive = self._beats(name, claim.lease)
            self.outwaited = True
        elif claim and alive:
            time.sleep(0.2)  # it may be a newcomer about to step back, or just killed
            alive = _is_alive(self._folder, claim)
        if alive and self._folder.exists(f"{name}.json"):
            raise UsageError(
                f"Another driver is running the sweep in {self._folder}: {claim}.\n"
                f"Watch it:             python -m sweep status {self._folder}\n"
                "Run a second sweep:   sweep.dir=ANOTHER_FOLDER"
            )
        _withdraw(self._folder, name)

    def _beats(self, name: str, lease: float) -> bool:
        """Wait for the holder's heartbeat to change, so that two hosts' clocks need not agree."""
        folder, pause, watched = self._folder, lease / _BEATS_PER_LEASE / 4, 0.0
        first = folder.modified(f"{name}.beat")
        try:
            while watched < lease and folder.exists(f"{name}.json"):
                began = time.monotonic()
                time.sleep(pause)
                if not folder.is_local:  # silence means nothing while the store takes no writes
                    folder.touch(_PROBE)
                if folder.modified(f"{name}.beat") not in (first, None):
                    return True
                watched += min(time.monotonic() - began, lease / _BEATS_PER_LEASE)  # no outage
            return False
        finally:
            with suppress(SweepError), briefly():
                folder.remove(_PROBE)

    def _renew(self) -> None:
        while not self._released.wait(self._lease / _BEATS_PER_LEASE):
            # No long back-off: the first beat after an outage must come within a lease.
            with suppress(SweepError, OSError), briefly():  # the next append says what is wrong
                self.check()
                self._folder.touch(f"{self._name}.beat")


def is_held(folder: Folder) -> bool:
    """Say whether a driver seems to be alive. Writes nothing and does not wait."""
    for name, claim in _claims(folder).items():
        alive = _is_alive(folder, claim)
        if claim and alive is None:
            alive = time.time() - (folder.modified(f"{name}.beat") or 0) < 2 * claim.lease
        if alive:
            return True
    return False


def _claims(folder: Folder) -> dict[str, Claim | None]:
    claims: dict[str, Claim | None] = {}
    for file in folder.list(LOCKS):
        if re.fullmatch(r"[0-9a-f]{16}\.json", file):
            name = f"{LOCKS}/{file.removesuffix('.json')}"
            try:
                claim = msgspec.json.decode(folder.read_bytes(f"{name}.json"), type=Claim)
                claims[name] = None if name in _left_behind else claim
            except FileNotFoundError:
                continue
            except msgspec.DecodeError:
                claims[name] = None
    return claims


def _withdraw(folder: Folder, name: str) -> None:
    for suffix in ("json", "beat", "draft"):
        folder.remove(f"{name}.{suffix}")


def _is_alive(folder: Folder, claim: Claim | None) -> bool | None:
    """Say whether a claim's process lives, or give None where only the lease can tell."""
    if claim is None:
        return False
    if claim.machine != _machine():
        return None
    if claim.place != _place(folder) or not psutil.pid_exists(claim.pid):
        return False
    try:
        zombie = psutil.Process(claim.pid).status() == psutil.STATUS_ZOMBIE
        return not zombie and abs(_born(claim.pid) - claim.born) < 1.5
    except psutil.Error:  # another user's process may be hidden
        return None if psutil.pid_exists(claim.pid) else False


def _born(pid: int) -> float:
    boot = psutil.boot_time()  # both move when the clock is set
    return psutil.Process(pid).create_time() - boot


def _machine() -> str:
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return " ".join(parts)


def _place(folder: Folder) -> str:
    if not folder.is_local:
        return folder.location
    # Not the device: two mounts of one share differ in it.
    return f"inode {os.stat(folder.uri(LOCKS)).st_ino}"
