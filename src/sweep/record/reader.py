"""Folds a journal's bytes into a state, and says where they are damaged."""

from collections.abc import Iterator
from zlib import crc32

from sweep.errors import SweepError, UsageError
from sweep.record import events as ev
from sweep.record import lines, segments, storage
from sweep.record.folder import Folder
from sweep.record.migration import Migration
from sweep.record.state import SweepState
from sweep.record.vault import Vault


class Damaged(SweepError):
    """The journal is not as it was written."""


class Reader:
    def __init__(self, folder: Folder, vault: Vault | None = None) -> None:
        """Without a vault, markers stand for the secrets."""
        self.folder, self._vault = folder, vault
        self.state, self._migration = SweepState(), Migration()
        self.length = 0  # of what has been folded
        self.crc = 0
        self.header = lines.HEADER
        self.torn = 0  # bytes after that, which are no whole append

    @property
    def source(self) -> str:
        segmented = storage.is_segmented(self.folder)
        return self.folder.uri(segments.SEGMENTS if segmented else storage.JOURNAL)

    def advance(self) -> Iterator[list[ev.Event]]:
        """Fold what is new, and yield it piece by piece."""
        data = b""
        for piece in storage.read(self.folder, self.length):
            data += piece
            if not self.length:
                if any(header.startswith(data) and header != data for header in lines.HEADERS):
                    continue
                self.header = self._header(data)
                self.passed(self.header)
                data = data[len(self.header) :]
            end = lines.whole_length(data)
            yield self._fold(data[:end])
            data = data[end:]
        if not data.endswith(b"\n") and lines.is_sealed(data[:-1] + b"\n", self.crc):
            raise self._damaged(self.length + data.rfind(b"\n", 0, -1) + 1, "its end was changed")
        self.torn = len(data)

    def passed(self, data: bytes) -> None:
        self.length, self.crc = self.length + len(data), crc32(data, self.crc)

    def _fold(self, data: bytes) -> list[ev.Event]:
        try:
            events = lines.decode(data, self.crc)
        except lines.BadLine as bad:
            raise self._damaged(self.length + bad.offset, bad.reason) from None
        if self._vault:
            self._vault.reveal(events)
        try:
            events = self._migration.apply(events)
            self.state.apply_all(events)
        except IndexError:  # checksums hold, so it was written this way
            raise Damaged(
                f"{self.source} is damaged after byte {self.length}: a record names a trial or a"
                " driver that never began. Nothing was changed. Restore it from a copy."
            ) from None
        self.passed(data)
        return events

    def _header(self, data: bytes) -> bytes:
        if header := next(filter(data.startswith, lines.HEADERS), None):
            return header
        version = lines.format_of(data)
        if version is not None and version > ev.FORMAT:
            raise UsageError(
                f"{self.source} has format {version}, and this version of sweep reads formats up to"
                f" {ev.FORMAT}. Nothing was changed. Upgrade:  pip install -U PATH_OR_GIT_URL"
            )
        if version is None and b'"crc":"' not in data:
            raise UsageError(
                f"{self.source} is not a sweep's journal (line 1 is not its header). Nothing was"
                " changed. Move that file away, or choose another sweep.dir."
            )
        second = data.partition(b"\n")[2].partition(b"\n")[0] + b"\n"
        header = next((h for h in lines.HEADERS if lines.is_sealed(second, crc32(h))), lines.HEADER)
        raise Damaged(
            f"{self.source} is damaged at line 1 (byte 0). Nothing was changed. Restore it from a"
            f" copy. The line should be:\n{header.decode().strip()}"
        )

    def _damaged(self, offset: int, reason: str) -> Damaged:
        line, left = 1, offset
        for piece in storage.read(self.folder):
            line, left = line + piece.count(b"\n", 0, left), left - len(piece)
            if left <= 0:
                break
        message = (
            f"{self.source} is damaged at line {line} (byte {offset}): {reason}. Nothing was"
            " changed.\nRestore it from a copy"
        )
        if not self.folder.is_local or storage.is_segmented(self.folder):
            return Damaged(f"{message}. The objects there are named for the bytes they hold.")
        return Damaged(
            f"{message}, or give up all that was recorded from that line on:\n"
            f"  cp {self.source} {self.source}.damaged && truncate -s {offset} {self.source}"
        )
