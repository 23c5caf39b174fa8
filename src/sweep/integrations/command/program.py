"""Runs a command: in this warm process if it is a script of this Python, or else as a child."""

import mmap
import os
import pty
import runpy
import select
import shutil
import subprocess
import sys
import termios
import traceback
import tty
from codecs import IncrementalDecoder, getincrementaldecoder
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from sweep.config.launchers import launcher, python_target
from sweep.errors import UsageError
from sweep.integrations.command.ending import is_relayed
from sweep.integrations.command.patterns import Matcher
from sweep.integrations.command.standalone import RANK_OUTPUT
from sweep.processes import program
from sweep.trial.environment import SETS_VARIABLES
from sweep.trial.session import Session

_ROWS, _COLUMNS = 50, 250  # a bar is cut off at the edge, with the values that it shows


def can_run_here(argv: list[str]) -> bool:
    """Say whether it is a script of this Python that need not be the first to import anything."""
    found, ours = Path(shutil.which(argv[0]) or ""), Path(sys.executable)
    same = found.parent.resolve() == ours.parent.resolve() and found.samefile(ours)
    target = python_target(argv)
    return bool(same and target and not launcher(argv) and not _sets_variables(target[0]))


def _sets_variables(script: str) -> bool:
    with suppress(OSError):
        return bool(SETS_VARIABLES.search(Path(script).read_text(errors="replace")))
    return False


def run_here(argv: list[str]) -> int:
    """Run a Python script in this process, and give its exit status."""
    target, is_module, arguments = python_target(argv) or ("", False, [])
    sys.argv, background = [target, *arguments], program.Background()
    sys.path.insert(0, os.getcwd() if is_module else str(Path(target).resolve().parent))
    background.begin()
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            # Spawned children import it again, from wherever this process began.
            runpy.run_path(os.path.abspath(target), run_name="__main__")
    except SystemExit as error:
        if isinstance(error.code, int) and error.code:
            return error.code
        if not program.is_good_exit(error):
            raise
    except Exception as error:
        if not is_relayed(error):
            raise
        traceback.print_exc()  # the log has the cause
        return 1
    background.wait()
    return 0


def run_child(argv: list[str], session: Session, pattern: str | None, scratch: Path) -> int:
    """Run it to its end, and pass its output on. For a pattern, standard error is read too."""
    ours, theirs = pty.openpty() if pattern else os.pipe()  # C buffers what it writes to a pipe
    output = _Output(Matcher(session, pattern) if pattern and not session.trial.rank else None)
    variables = dict(os.environ)
    if pattern:
        tty.setraw(theirs)
        termios.tcsetwinsize(theirs, (_ROWS, _COLUMNS))
        variables |= {"LINES": str(_ROWS), "COLUMNS": str(_COLUMNS), RANK_OUTPUT: str(scratch)}
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs if pattern else None,
            env=variables,
        )
    except OSError as error:
        raise UsageError(f"Cannot run {argv[0]}: {error.strerror}.") from None
    os.close(theirs)
    try:
        while (data := _read(ours, child)) is not None:
            output.hear(0, data)
            output.hear_ranks(scratch)
            if session.stopped:  # by a report that another process has relayed
                raise session.stop
        output.hear_ranks(scratch)
        output.finish()
        return child.wait()
    finally:
        child.terminate()  # a pruned one may tidy up. The supervisor ends all that is left.
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        os.close(ours)


def _read(descriptor: int, child: subprocess.Popen[bytes]) -> bytes | None:
    """Wait a moment for output. Gives None once the child has ended, whoever keeps the pipe."""
    ended = child.poll() is not None
    if select.select([descriptor], [], [], 0 if ended else 0.2)[0]:
        with suppress(OSError):  # how a terminal ends
            if data := os.read(descriptor, 2**16):
                return data
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.2)
    return None if ended else b""


def _free(descriptor: int, size: int) -> None:
    """Give back the disk space of a file's start, while its writer goes on at the end."""
    if whole := size - size % 2**20:
        with suppress(OSError, AttributeError), mmap.mmap(descriptor, whole) as start:
            start.madvise(mmap.MADV_REMOVE)


class _Output:
    """Copies each rank's output to the log, and shows it to the matcher."""

    def __init__(self, matcher: Matcher | None) -> None:
        self._matcher, self._sizes = matcher, defaultdict[int, int](int)
        self._decoders: dict[int, IncrementalDecoder] = defaultdict(
            lambda: getincrementaldecoder("utf-8")("replace")
        )

    def hear(self, rank: int, data: bytes) -> None:
        self._sizes[rank] += len(data)
        if text := self._decoders[rank].decode(data):
            print(text.replace("\r\n", "\n"), end="", flush=True)
        if self._matcher:
            self._matcher.feed(rank, text)

    def hear_ranks(self, folder: Path) -> None:
        for rank in sorted(map(int, filter(str.isdigit, os.listdir(folder)))):
            with open(folder / str(rank), "r+b") as file:
                file.seek(self._sizes[rank])
                self.hear(rank, file.read())
                _free(file.fileno(), self._sizes[rank])

    def finish(self) -> None:
        if self._matcher:
            self._matcher.finish()
