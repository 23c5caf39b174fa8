"""Keeps a journal in storage that cannot append.

Each append is an object named for the bytes of the journal that it holds. Now and then an append
takes the latest objects with it into one, so that their number stays small. Each driver begins a
new epoch with the whole journal, and only the newest epoch is read: a driver that lost its lock
writes where nobody looks.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sweep.errors import SweepError
from sweep.record.folder import Folder, StorageStopped
from sweep.record.outage import briefly
from sweep.text import resume_command

SEGMENTS = "journal"
MERGE = 16  # this many segments of one generation become one of the next
FULL = 8 * 2**20  # a segment this large is merged no further
_NAME = re.compile(r"(\d{4,})-(\d{12})-(\d{12})\.jsonl")


class Segment(NamedTuple):
    epoch: int
    start: int
    end: int

    @property
    def path(self) -> str:
        return f"{SEGMENTS}/{self.epoch:04d}-{self.start:012d}-{self.end:012d}.jsonl"


def listed(folder: Folder) -> list[Segment]:
    matches = map(_NAME.fullmatch, folder.list(SEGMENTS))
    return [Segment(*map(int, match.groups())) for match in matches if match]


def current(folder: Folder) -> list[Segment]:
    every = listed(folder)
    epoch = max((segment.epoch for segment in every), default=0)
    return [segment for segment in every if segment.epoch == epoch]


def read(folder: Folder, offset: int) -> Iterator[bytes]:
    misses = 0
    while misses < 5:  # a segment may be merged away between the listing and the reading
        misses += 1
        for segment in sorted(current(folder), key=lambda each: (each.start, -each.end)):
            if segment.end <= offset:
                continue
            if segment.start > offset:
                break
            try:
                data = folder.read_bytes(segment.path)
            except FileNotFoundError:
                break
            if len(data) != segment.end - segment.start:
                raise SweepError(
                    f"{folder.uri(segment.path)} is damaged: it has {len(data)} bytes, not the"
                    f" {segment.end - segment.start} of its name. Nothing was changed. Restore it."
                )
            yield data[offset - segment.start :]
            offset, misses = segment.end, 0
        else:
            return
    raise SweepError(
        f"The journal in {folder.uri(SEGMENTS)} is damaged: no object holds byte {offset}. Nothing"
        " was changed. Restore that object, or delete the later ones to go on from there."
    )


class SegmentWriter:
    def __init__(self, folder: Folder, content: bytes, older: list[Segment]) -> None:
        self._folder = folder
        self._last = Segment(max((each.epoch for each in older), default=0) + 1, 0, len(content))
        self._open: list[tuple[int, Segment, bytes]] = []  # with their generation and content
        self._in_doubt = self._closing = self._given_up = False
        folder.write_bytes(self._last.path, content)
        self._cleaner = ThreadPoolExecutor(2, "sweep-segments")
        for segment in older:
            self._cleaner.submit(self._discard, segment)

    def append(self, data: bytes) -> None:
        if self._in_doubt:  # the failed write may have arrived, and other bytes would contradict it
            raise StorageStopped(
                f"An earlier write to {self._folder} failed.",
                f"Once the storage answers again:  {resume_command(str(self._folder))}",
            )
        end = self._last.end + len(data)
        generation, keep = 0, len(self._open)
        while keep >= MERGE - 1 and self._open[keep - MERGE + 1][0] == generation:
            generation, keep = generation + 1, keep - MERGE + 1
        merged = self._open[keep:]
        content = b"".join([*(part for _, _, part in merged), data])
        segment = Segment(self._last.epoch, end - len(content), end)
        self._in_doubt = True
        self._folder.write_bytes(segment.path, content)  # a retry sends the same name and bytes
        self._in_doubt = False
        self._last = segment
        self._open[keep:] = [(generation, segment, content)]
        if len(content) >= FULL:
            self._open.clear()
        for _, old, _ in merged:
            self._cleaner.submit(self._discard, old)

    def close(self) -> None:
        self._closing = True
        self._cleaner.shutdown(cancel_futures=self._in_doubt)

    def _discard(self, segment: Segment) -> None:
        """Remove a segment. One that stays is skipped by readers and removed by the next driver."""
        try:
            if not self._given_up:
                with briefly():
                    self._folder.remove(segment.path)
        except SweepError:
            self._given_up = self._closing  # the others would fail as slowly
