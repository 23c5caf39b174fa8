"""The journal: written by the one driver that holds the lock, read by anyone."""

import gc
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from sweep.errors import SweepError, UsageError
from sweep.record import events as ev
from sweep.record import lines, storage
from sweep.record.folder import DiskFull, Folder
from sweep.record.lock import LEASE, Lock, is_held
from sweep.record.reader import Damaged, Reader
from sweep.record.state import SweepState
from sweep.record.vault import Vault

Notice = Callable[[str], None]
_OVERWRITTEN = ("trials", "report.html")  # what a sweep writes over, or removes from


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def holds_sweep(folder: Folder) -> bool:
    """Say whether a driver has started there. Raises if the journal's start cannot be read."""
    reader = Reader(folder)
    return any(reader.state.drivers for _ in reader.advance())


def load_state(folder: Folder, notice: Notice = to_stderr, secrets: bool = False) -> SweepState:
    """Read the sweep as it is now, with its `secrets` if it is to run. Takes no lock."""
    reader = _read(folder, Vault(folder) if secrets else None)
    if (reader.torn or reader.state.state == "running") and not is_held(folder):
        for _ in reader.advance():  # the driver may have ended in good order just now
            pass
        reader.state.interrupt()
        _mention_tear(reader, notice)
    if not reader.state.drivers:
        raise UsageError(_no_sweep(folder))
    return reader.state


class Follower:
    """Reads a journal as it grows. `state` is empty until the first `poll`."""

    def __init__(self, folder: Folder) -> None:
        self._reader = Reader(folder)
        self._unseen: list[ev.Event] = []  # kept if a poll fails halfway

    @property
    def state(self) -> SweepState:
        return self._reader.state

    def poll(self) -> list[ev.Event]:
        """Read the events since the last poll, which `state` now includes."""
        try:
            for events in self._reader.advance():
                self._unseen += events
        except Damaged:
            # What was read may have been a write that failed and was taken back.
            seen, reader = self.state.updated, Reader(self._reader.folder)
            self._unseen += [e for events in reader.advance() for e in events if e.time > seen]
            self._reader = reader
        events, self._unseen = self._unseen, []
        return events


class Journal:
    """A context manager that holds the folder's lock, and appends to its journal."""

    state: SweepState

    def __init__(self, folder: Folder, notice: Notice = to_stderr, lease: float = LEASE) -> None:
        self.folder, self._notice = folder, notice
        self._lock = Lock(folder, notice, lease)
        self._appending = threading.Lock()

    def __enter__(self) -> Self:
        if not holds_sweep(self.folder):
            self._check_unused()
        with ExitStack() as stack:
            self._lock.acquire()
            stack.callback(self._lock.release)
            self.vault = Vault(self.folder)
            self._reader = reader = _read(self.folder, self.vault)
            _mention_tear(reader, self._notice)
            self._writer = storage.open_writer(self.folder, self._lock, reader.length)
            stack.callback(lambda: self._writer.close())
            if not reader.length:
                reader.passed(lines.HEADER)
            self.state = reader.state
            self.state.interrupt()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def public_state(self) -> SweepState:
        """Give the state as any reader sees it. `state` itself has the secrets."""
        return _read(self.folder).state if self.vault.is_used else self.state

    def append(self, *events: ev.Event) -> None:
        """Make the events durable, all or none, and then apply them to `state`."""
        with self._appending:
            if self._reader.header != lines.HEADER:
                self._upgrade()
            data = lines.encode([self.vault.sealed(each) for each in events], self._reader.crc)
            stored = self._readable(events, data)
            if not stored:
                return
            self._lock.check_if_due()
            self.vault.store()
            try:
                self._writer.append(data)
            except DiskFull:
                if not isinstance(events[-1], ev.DriverStopped):
                    raise
                self._writer.append(data)  # into the room that the failure has freed
            self._reader.passed(data)
            # Whoever takes the lock later reads the journal later, so has these events.
            self._lock.check()
            self.vault.reveal(stored)
            for event, read_back in zip(events, stored, strict=True):
                self.state.apply(event if event == read_back else read_back)

    def _upgrade(self) -> None:
        """Move to today's format, so that an older release refuses the journal by its header."""
        reader = self._reader
        content = lines.upgraded(b"".join(storage.read(self.folder))[: reader.length])
        self._writer.close()
        self._writer = storage.rewrite(self.folder, self._lock, content)
        reader.header, reader.length, reader.crc = lines.HEADER, 0, 0
        reader.passed(content)

    def _readable(self, events: Sequence[ev.Event], data: bytes) -> list[ev.Event]:
        """Decode the events as a reader will, and refuse one that no reader could fold."""
        try:
            stored = lines.decode(data, self._reader.crc)
        except lines.BadLine as bad:
            raise SweepError(f"Cannot record {events!r:.300}: {bad.reason}.") from None
        trials = len(self.state.trials)
        for event in stored:
            if isinstance(event, ev.TrialCreated):
                known, trials = event.trial == trials, trials + 1
            else:
                known = not hasattr(event, "trial") or 0 <= event.trial < trials
            if not known:
                raise SweepError(f"Cannot record {event!r:.300}: no trial has that number.")
        return stored

    def _check_unused(self) -> None:
        taken = [name for name in self.folder.list() if name in _OVERWRITTEN]
        # A driver that started in the meantime is for the lock to refuse.
        if taken and not holds_sweep(self.folder):
            raise UsageError(
                f"{self.folder} holds no sweep, but has {' and '.join(taken)}, which a sweep would"
                " write over. Nothing was changed. Choose another folder:  sweep.dir=NEW_FOLDER"
            )


def _read(folder: Folder, vault: Vault | None = None) -> Reader:
    reader = Reader(folder, vault)
    collecting = gc.isenabled()
    gc.disable()  # a million reports hold no cycles, and each collection would walk them all
    try:
        for _ in reader.advance():
            pass
    finally:
        if collecting:
            gc.enable()
    return reader


def _mention_tear(reader: Reader, notice: Notice) -> None:
    if reader.torn:
        notice(
            f"Dropped a torn last record of {reader.source} ({reader.torn} bytes from byte"
            f" {reader.length}): it was never completely written."
        )


def _no_sweep(folder: Folder) -> str:
    if not folder.exists(""):
        return f"There is no sweep in {folder}: the folder does not exist."
    if folder.exists(storage.JOURNAL):
        return f"There is no sweep in {folder}: its journal ends before the first record."
    inside = [name for name in folder.list()[-50:] if folder.exists(f"{name}/{storage.JOURNAL}")]
    hint = f" Did you mean {folder.uri(inside[-1])}?" if inside else " Give a sweep's sweep.dir."
    return f"There is no sweep in {folder}: it has no {storage.JOURNAL}.{hint}"
