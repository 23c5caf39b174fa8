"""Runs a command: in this warm process if it is a script of this Python, or else as a child."""

import os
import pty
import re
import runpy
import select
import shutil
import subprocess
import sys
import tty
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sweep.config.command import python_target
from sweep.errors import UsageError
from sweep.processes import program
from sweep.trial.environment import SETS_VARIABLES
from sweep.trial.session import Session

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 2**20


def run(argv: list[str], session: Session, pattern: str | None) -> int:
    """Run it to its end, and give its exit status."""
    found, ours = Path(shutil.which(argv[0]) or ""), Path(sys.executable)
    same = found.absolute().parent == ours.parent and found.samefile(ours)
    if pattern:
        return _run_child(argv, lambda line: _match(session, pattern, line))
    if same and (target := python_target(argv)) and not _sets_variables(target[0]):
        return _run_here(*target)
    return _run_child(argv, None)


def _sets_variables(script: str) -> bool:
    with suppress(OSError):
        return bool(SETS_VARIABLES.search(Path(script).read_text(errors="replace")))
    return False


def _run_here(target: str, is_module: bool, arguments: list[str]) -> int:
    sys.argv, background = [target, *arguments], program.Background()
    sys.path.insert(0, os.getcwd() if is_module else str(Path(target).resolve().parent))
    background.begin()
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except SystemExit as error:
        if isinstance(error.code, int) and error.code:
            return error.code
        if not program.is_good_exit(error):
            raise
    background.wait()
    return 0


def _run_child(argv: list[str], on_line: Callable[[str], None] | None) -> int:
    """Pass its output on as the task's own. With `on_line`, standard error is read too."""
    ours, theirs = pty.openpty() if on_line else os.pipe()  # C buffers what it writes to a pipe
    if on_line:
        tty.setraw(theirs)
    try:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs if on_line else None
        )
    except OSError as error:
        raise UsageError(f"Cannot run {argv[0]}: {error.strerror}.") from None
    os.close(theirs)

    def hear(data: bytes) -> None:
        print(line := data.decode(errors="replace").removesuffix("\r"))
        if on_line:
            on_line(_COLOURS.sub("", line.rpartition("\r")[2]))  # as a terminal would show it

    rest = b""
    try:
        while data := _read(ours, child):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                hear(line)
            rest = rest[-_LONGEST_LINE:]
        if rest:
            hear(rest)
        return child.wait()
    finally:
        child.terminate()  # a pruned one may tidy up. The supervisor ends all that is left.
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)


def _read(descriptor: int, child: subprocess.Popen[bytes]) -> bytes:
    """Read some output, or nothing once the child has ended. A daemon may keep the pipe open."""
    while True:
        ended = child.poll() is not None
        if select.select([descriptor], [], [], 0 if ended else 0.2)[0]:
            with suppress(OSError):  # how a terminal ends
                return os.read(descriptor, 2**16)
            return b""
        if ended:
            return b""


def _match(session: Session, pattern: str, line: str) -> None:
    if session.trial.rank or not (match := re.search(pattern, line)):
        return
    named = match.groupdict()
    text = named.get(session.metric or "") or next(filter(None, match.groups()), "")
    try:
        score = float(text.rstrip(".,;"))
    except ValueError:
        raise UsageError(
            f"sweep.pattern takes {text!r} for the score, which is no number, from the line:\n"
            f"  {line[:300]}\nLet its first group hold the number alone: ([-+.e0-9]+)"
        ) from None
    values = {}
    for name, value in named.items():
        with suppress(TypeError, ValueError):
            values[name] = float(value)
    session.report(values | {session.metric or "": score}, source="pattern")
