"""Where the journal's bytes are kept: one file on disk, segments in a bucket."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from sweep.errors import SweepError
from sweep.record import segments
from sweep.record.folder import DiskFull, Folder, sync
from sweep.record.lines import HEADER
from sweep.record.lock import LOCKS, Lock

JOURNAL = "journal.jsonl"
_CHUNK = 2**20
_RESERVE = f"{LOCKS}/reserve"


class Writer(Protocol):
    def append(self, data: bytes) -> None:
        """Add bytes to the journal. They are durable on return."""

    def close(self) -> None: ...


def is_segmented(folder: Folder) -> bool:
    """Say whether the journal is kept as segments.

    Either form is read in either place, as a folder may have been copied from the other.
    """
    return not (folder.is_local and folder.exists(JOURNAL)) and bool(segments.current(folder))


def read(folder: Folder, offset: int = 0) -> Iterator[bytes]:
    """Read the journal from `offset` on, in pieces; nothing if there is none."""
    if is_segmented(folder):
        yield from segments.read(folder, offset)
        return
    with suppress(FileNotFoundError):
        if not folder.is_local:
            yield folder.read_bytes(JOURNAL)[offset:]
        elif os.path.isdir(folder.location):
            with folder.explained("read", JOURNAL), open(folder.uri(JOURNAL), "rb") as file:
                file.seek(offset)
                yield from iter(lambda: file.read(_CHUNK), b"")


def open_writer(folder: Folder, lock: Lock, length: int) -> Writer:
    """Go on after the journal's first `length` bytes, or begin one.

    Each path checks the lock where a pause of any length, before or after, harms no successor.
    """
    if folder.is_local and length and not lock.outwaited and folder.exists(JOURNAL):
        return _FileWriter(folder, lock, length)
    return rewrite(folder, lock, b"".join(read(folder))[:length] if length else HEADER)


def rewrite(folder: Folder, lock: Lock, content: bytes) -> Writer:
    """Replace the journal at one stroke, and go on after it."""
    older = segments.listed(folder)
    if not folder.is_local:
        lock.check()
        writer = segments.SegmentWriter(folder, content, older)
        folder.remove(JOURNAL)
        return writer
    # A new file, so that a silent driver that wakes writes into one that nobody reads.
    folder.write_bytes(lock.draft, content)
    lock.check()
    with folder.explained("write", JOURNAL):
        with suppress(FileNotFoundError):  # gone with the lock, which is checked next
            os.replace(folder.uri(lock.draft), folder.uri(JOURNAL))
        sync(Path(folder.location))
    for segment in older:
        folder.remove(segment.path)
    return _FileWriter(folder, lock, len(content))


class _FileWriter:
    def __init__(self, folder: Folder, lock: Lock, length: int) -> None:
        self._folder, self._length = folder, length
        with suppress(DiskFull):  # room for the last record, should the disk fill
            folder.write_bytes(_RESERVE, os.urandom(2**16))
        with folder.explained("write", JOURNAL), ExitStack() as on_failure:
            self._descriptor = os.open(folder.uri(JOURNAL), os.O_WRONLY)
            on_failure.callback(os.close, self._descriptor)
            lock.check()
            os.ftruncate(self._descriptor, length)
            on_failure.pop_all()

    def append(self, data: bytes) -> None:
        try:
            with self._folder.explained("write", JOURNAL):
                self._write(data)
        except DiskFull:
            self._folder.remove(_RESERVE)
            raise

    def _write(self, data: bytes) -> None:
        if not os.fstat(self._descriptor).st_nlink:
            raise SweepError(f"{self._folder.uri(JOURNAL)} was deleted or replaced while in use.")
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(self._descriptor, data[done:], self._length + done)
            os.fsync(self._descriptor)
        except OSError:
            os.ftruncate(self._descriptor, self._length)
            raise
        self._length += len(data)

    def close(self) -> None:
        with suppress(SweepError, OSError):  # every append was already synced
            descriptor, self._descriptor = self._descriptor, -1
            os.close(descriptor)
            self._folder.remove(_RESERVE)
