"""`logs`: what one rank of a trial has written, as it stands or as it grows."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sweep.errors import UsageError
from sweep.record.folder import Folder, log_path
from sweep.record.journal import Follower
from sweep.record.lock import is_held
from sweep.record.state import SweepState, Trial
from sweep.text import count, echoed
from sweep.trial.failure import ATTEMPT_RULE
from sweep.trial.log import KEPT

# Anywhere in a line, since a killed attempt may have left one unfinished.
_ATTEMPT = re.compile(rf"{ATTEMPT_RULE} trial \d+, attempt (\d+), ")
_CHUNK = 2**20


def chosen_trial(state: SweepState, number: int, rank: int, attempt: int | None) -> Trial:
    """Give the trial with this number, if it has that rank and that attempt."""
    trial = state.named_trial(number)
    made = len(trial.attempts)
    if attempt is not None and not 1 <= attempt <= made:
        fix = f"Give --attempt 1 to {made}, or none" if made > 1 else "Leave out --attempt"
        raise UsageError(f"Trial {number} has had {count(made, 'attempt')}. {fix}.")
    if rank < 0 or (made and rank >= ranks(trial)):
        last = ranks(trial) - 1
        fix = f"Give --rank 0 to {last}" if last > 0 else "Leave out --rank"
        raise UsageError(f"Trial {number} has no rank {rank}. {fix}.")
    return trial


def ranks(trial: Trial) -> int:
    return max((len(attempt.workers) for attempt in trial.attempts), default=0)


def log_lines(
    folder: Folder, number: int, rank: int = 0, attempt: int | None = None, follow: bool = False
) -> Iterator[str]:
    """Read a log as lines that cannot steer a terminal. A progress bar shows its last state."""
    turns = _while_running(folder, number, attempt) if follow else [None]
    current = None
    for line in _lines(_chunks(folder, log_path(number, rank), turns)):
        if found := _ATTEMPT.search(line):
            if (unfinished := line[: found.start()]) and attempt in (None, current):
                yield echoed(unfinished)
            current, line = int(found[1]), line[found.start() :]
        if attempt in (None, current):
            yield echoed(line)


def _while_running(folder: Folder, number: int, attempt: int | None) -> Iterator[None]:
    """Yield whenever the log is due to be read, the last time after its writer has gone."""
    follower = Follower(folder)
    while True:
        follower.poll()
        trial = follower.state.trials[number]
        if attempt:
            over = trial.attempts[attempt - 1].ended is not None
        else:
            over = trial.finished and all(each.ended is not None for each in trial.attempts)
        over = over or follower.state.state != "running" or not is_held(folder)
        yield
        if over:
            return
        time.sleep(0.2 if folder.is_local else 1)


def _chunks(folder: Folder, path: str, turns: Iterable[None]) -> Iterator[bytes]:
    """Read what the file has gained at each turn."""
    offset = 0
    for _ in turns:
        if offset > KEPT and folder.size(path)[1] < offset:  # it has lost its middle
            offset = KEPT
        for chunk in _read_from(folder, path, offset):
            offset += len(chunk)
            yield chunk


def _read_from(folder: Folder, path: str, offset: int) -> Iterator[bytes]:
    with suppress(FileNotFoundError):
        if folder.is_local:
            with folder.explained("read", path), open(folder.uri(path), "rb") as file:
                file.seek(offset)
                yield from iter(lambda: file.read(_CHUNK), b"")
        elif folder.size(path)[1] > offset:
            yield folder.read_bytes(path)[offset:]


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    if rest:
        yield rest.decode(errors="replace")
