"""Where the journal's bytes are kept: one file on disk, segments in a bucket."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from sweep.errors import SweepError
from sweep.record import segments
from sweep.record.folder import DiskFull, Folder
from sweep.record.lock import LOCKS

JOURNAL = "journal.jsonl"
_CHUNK = 2**20
_RESERVE = f"{LOCKS}/reserve"


class Writer(Protocol):
    def append(self, data: bytes) -> None:
        """Durable on return."""

    def close(self) -> None: ...


def is_segmented(folder: Folder) -> bool:
    """Either form is read in either place, as a folder may have been copied from the other."""
    return not (folder.is_local and folder.exists(JOURNAL)) and bool(segments.current(folder))


def read(folder: Folder, offset: int = 0) -> Iterator[bytes]:
    """The journal from `offset` on, in pieces; nothing if there is none."""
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


def open_writer(folder: Folder, length: int, header: bytes, fence: bool) -> Writer:
    """Go on after the journal's first `length` bytes, or begin one with `header`.

    With `fence`, whatever an earlier driver may still write goes where nobody reads it.
    """
    if folder.is_local and length and not fence and folder.exists(JOURNAL):
        return _FileWriter(folder, length)
    content = b"".join(read(folder))[:length] if length else header
    if not folder.is_local:
        writer = segments.SegmentWriter(folder, content)
        folder.remove(JOURNAL)
        return writer
    folder.write_bytes(JOURNAL, content)
    segments.remove_all(folder)
    return _FileWriter(folder, len(content))


class _FileWriter:
    def __init__(self, folder: Folder, length: int) -> None:
        self._folder, self._length = folder, length
        with suppress(DiskFull):  # room for the last record, should the disk fill
            folder.write_bytes(_RESERVE, os.urandom(2**16))
        with folder.explained("write", JOURNAL):
            self._descriptor = os.open(folder.uri(JOURNAL), os.O_WRONLY)
            os.ftruncate(self._descriptor, length)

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
            os.close(self._descriptor)
            self._folder.remove(_RESERVE)
