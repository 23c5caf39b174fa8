"""Tells whether a program has gone on from its own files, and from which step."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from glob import glob
from itertools import takewhile
from pathlib import Path

from sweep.trial.messages import Earlier

_NEVER_READ = 1  # as a time of access
_SLACK = 1.0  # seconds by which a save may precede its report


class EarlierFiles:
    """The files that earlier attempts left. Any process of the attempt may ask about them."""

    def __init__(self, scratch: Path) -> None:
        self._list, self._read = scratch / "earlier", scratch / "earlier-read"

    def begin(self, files: Iterable[str]) -> None:
        """Note them, and reset their access times, which show the reads of other languages."""
        times = {}
        for path in files:
            with suppress(OSError):
                found = os.stat(path)
                times[path] = found.st_mtime
                os.utime(path, ns=(_NEVER_READ * 10**9, found.st_mtime_ns))
        self._read.unlink(missing_ok=True)
        self._list.write_text(json.dumps(times))

    @cached_property
    def times(self) -> dict[str, float]:
        with suppress(FileNotFoundError):
            return dict(json.loads(self._list.read_text()))
        return {}

    def note_read(self, path: str) -> None:
        if _is_state(path):
            with suppress(OSError), self._read.open("a") as file:
                print(os.stat(path).st_mtime, file=file)

    def saved(self) -> float:
        """Say when the newest of those that the attempt has read was written, or give 0."""
        read = list(map(float, self._read.read_text().split())) if self._read.exists() else []
        for path, written in self.times.items():
            with suppress(OSError):
                read += [written] * (os.stat(path).st_atime > _NEVER_READ and _is_state(path))
        return max((time for time in read if time < self._list.stat().st_mtime), default=0.0)


def _is_state(path: str) -> bool:
    return not path.endswith((".csv", ".tsv", ".jsonl"))  # loggers read theirs, to add to them


def steps_done(
    reports: Sequence[Earlier], saved: float, value: float | None, progress: float | None
) -> int:
    """Count the earlier reports that stand, given the attempt's first.

    `saved` is when the newest of the files that the program has read was written.
    """
    if progress is not None:
        before = takewhile(lambda r: r.progress is not None and r.progress < progress, reports)
        return max((report.step for report in before), default=0)
    if not reports or saved < reports[0].time - _SLACK:  # such as a cache
        return 0
    # It repeats the steps after its save. Where it repeats a value too, that shows which.
    since = max(sum(report.time <= saved for report in reports) - 1, 0)
    same = [report.step for report in reports[since:] if report.value == value]
    return same[0] - 1 if len(same) == 1 else reports[-1].step


def resume_arguments(words: Sequence[str]) -> list[str]:
    """Put the newest match in place of each pattern. If one has none, there is nothing to go on."""
    found = []
    for word in words:
        option, sign, pattern = word.rpartition("=")
        if "*" in pattern and not (pattern := max(glob(pattern), key=_written, default="")):
            return []
        found.append(option + sign + pattern)
    return found


def _written(path: str) -> float:
    """A folder's own time is that of the copy's making."""
    return max(
        each.lstat().st_mtime * each.is_file() for each in (Path(path), *Path(path).rglob("*"))
    )
