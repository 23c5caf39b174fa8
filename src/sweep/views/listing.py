"""`list`: finds the sweeps below a folder, and sums each up in a line."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.errors import SweepError
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.segments import SEGMENTS
from sweep.record.storage import JOURNAL
from sweep.text import count, number, printable
from sweep.views.progress import Progress

DEPTH = 4  # folders below the one named; Hydra's layouts have two or three
UNREADABLE = "unreadable"
_WIDTH, _NAME = 80, 28
_JOURNAL = re.compile(rf"(?:(.*)/)?(?:{re.escape(JOURNAL)}|{SEGMENTS}/[\d-]+\.jsonl)")


@dataclass(frozen=True)
class Entry:
    """One sweep. Times are Unix seconds."""

    name: str
    dir: str
    state: str
    cause: str | None = None
    started: float | None = None
    updated: float | None = None
    trials: int | None = None  # points that have ended
    budget: int | None = None
    metric: str | None = None
    direction: str | None = None
    best: dict[str, float | None] | None = None
    front: Sequence[int] = ()


def entries(folder: Folder, prefix: str = "") -> Iterator[Entry]:
    """Read each sweep at or below a folder. One that cannot be read says why."""
    for path in _find(folder):
        name = os.path.normpath(os.path.join(prefix, path))
        try:
            yield _entry(name, open_folder(folder.uri(path)))
        except Exception as error:  # whatever it holds, the others are still listed
            cause = str(error) if isinstance(error, SweepError) else repr(error)
            yield Entry(name, folder.uri(path), UNREADABLE, cause)


def _entry(name: str, folder: Folder) -> Entry:
    state = load_state(folder, notice=lambda text: None)
    best, progress = state.best, Progress().update(state)
    return Entry(
        name,
        folder.location,
        state.state,
        state.cause,
        state.drivers[0].time,
        state.updated,
        progress.done,
        progress.planned,
        state.objective.metric,
        state.objective.direction,
        {"number": best.number, "score": best.score} if best else None,
        [trial.number for trial in state.study.front()],
    )


def _find(folder: Folder) -> list[str]:
    """List the folders with a journal, except hidden ones and a sweep's own replays."""
    if folder.is_local:
        return list(_walk(folder.location))
    # One listing of all costs far fewer requests than one for each folder.
    found = {match[1] or "" for match in map(_JOURNAL.fullmatch, folder.files("")) if match}
    return [
        path
        for path in sorted(found)
        if "/." not in f"/{path}"
        and not any(
            path != other and (not other or path.startswith(f"{other}/")) for other in found
        )
    ]


def _walk(root: str) -> Iterator[str]:
    refused: list[OSError] = []
    for here, folders, files in os.walk(root, onerror=refused.append, followlinks=True):
        path = here[len(root) :].lstrip("/")
        if is_sweep := JOURNAL in files or (SEGMENTS in folders and "trials" in folders):
            yield path
        deep = path.count("/") + 1 >= DEPTH
        folders[:] = [] if is_sweep or deep else sorted(f for f in folders if f[0] != ".")
    yield from (e.filename[len(root) :].lstrip("/") for e in refused if type(e) is PermissionError)


def table(found: Sequence[Entry], now: float) -> list[str]:
    """Lay the sweeps out in 80 columns. A long name gets a line of its own."""
    rows = [("sweep", "state", "age", "trials", "best"), *(_cells(entry, now) for entry in found)]
    name = min(max(len(row[0]) for row in rows), _NAME)
    state, age, trials = (max(len(row[column]) for row in rows) for column in (1, 2, 3))
    lines = []
    for first, *cells in rows:
        if len(first) > name:
            lines.append(_shortened(first, _WIDTH))
            first = ""
        line = f"{first:<{name}}  {cells[0]:<{state}}  {cells[1]:>{age}}  {cells[2]:>{trials}}  "
        score, _, metric = cells[3].partition("  ")
        metric = _shortened(metric, _WIDTH - len(line) - len(score) - 1)
        lines.append(f"{line}{score} {metric}".rstrip())
    return lines


def _cells(entry: Entry, now: float) -> tuple[str, str, str, str, str]:
    name = printable(entry.name)
    if entry.started is None:
        return name, entry.state, "-", "-", "-"
    best = "-"
    if entry.front:
        best = f"front of {count(len(entry.front), 'trial')}"
    elif entry.best:
        best = f"{number(entry.best['score'])}  {printable(entry.metric or '')}"
    trials = f"{entry.trials}/{entry.budget}" if entry.budget else str(entry.trials)
    return name, entry.state, _age(now - entry.started), trials, best


def _age(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def _shortened(text: str, width: int) -> str:
    """Cut out the middle, as both ends of a name tell."""
    if len(text) <= width:
        return text
    start = max(width - 3, 0) // 2
    end = max(width - 3, 0) - start
    return f"{text[:start]}...{text[len(text) - end :]}"
