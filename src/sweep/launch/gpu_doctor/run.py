"""Runs one of the doctor's sweeps as a user would, and watches it from outside."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sweep.errors import SweepError
from sweep.record.folder import Folder
from sweep.record.journal import holds_sweep, load_state
from sweep.record.trial import Trial

SWEEP = [sys.executable, "-m", "sweep"]
PATIENCE = 300.0  # seconds for each wait; the first import from a network disk can take minutes
_GRACE = 30.0
_GATE = "SWEEP_DOCTOR_GATE"  # names the file for which the ranks wait


class Failure(Exception):
    """A check has failed. The text is one line for its row."""


class Run:
    def __init__(self, home: Path, name: str, variables: Mapping[str, str]) -> None:
        self._home, self.dir, self._log = home / "project", home / name, home / f"{name}.log"
        self._gate = home / f"{name}.go"
        self._variables = os.environ | variables | {_GATE: str(self._gate)}

    @contextmanager
    def driving(self, arguments: Sequence[str]) -> Iterator[None]:
        """Start a driver, which has ended by the end of the block."""
        with self._log.open("a") as log:
            self._driver = subprocess.Popen(
                [*SWEEP, *arguments],
                cwd=self._home,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            yield
        finally:
            self._driver.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._driver.wait(_GRACE)
            self.kill()

    def kill(self) -> None:
        self._driver.kill()
        self._driver.wait()

    def owns(self, pid: int) -> bool:
        """Say whether a process is this sweep's. Some leave the driver; Ray's lose variables."""
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            line = (each.pid for each in (process, *process.parents()))
            return self._driver.pid in line or process.environ().get(_GATE) == str(self._gate)
        return False

    def trials(self) -> list[Trial]:
        with suppress(SweepError):
            if holds_sweep(folder := Folder(self.dir)):
                return load_state(folder).trials
        return []

    def notes(self, event: str) -> list[dict[str, Any]]:
        texts = (path.read_text() for path in sorted(self.dir.glob("trials/*/doctor-*.log")))
        notes = (json.loads(line) for text in texts for line in text.split("\n")[:-1])
        return [note for note in notes if note["event"] == event]

    def until_ready(self, ranks: int) -> list[dict[str, Any]]:
        """Wait until so many ranks stand at the gate, and give their notes."""

        def is_ready() -> bool:
            if fault := self._fault():
                raise Failure(fault)
            if self._driver.poll() is not None:
                raise Failure(self._last_words())
            return len(self.notes("ready")) >= ranks

        if not wait(is_ready):
            got = len(self.notes("ready"))
            raise Failure(f"after {PATIENCE:g} s, {got} of {ranks} processes were training")
        return self.notes("ready")

    def finish(self, may_fail: int | None = None) -> list[Trial]:
        """Open the gate, and give the trials once all but the one that `may_fail` are complete."""
        self._gate.touch()
        if not wait(lambda: self._driver.poll() is not None):
            raise Failure(f"the sweep did not end within {PATIENCE:g} s")
        if fault := self._fault(may_fail):
            raise Failure(fault)
        trials = self.trials()
        statuses = Counter(trial.status for trial in trials if trial.number != may_fail)
        if self._driver.returncode or set(statuses) != {"completed"}:
            raise Failure(self._last_words())
        return trials

    def _fault(self, but: int | None = None) -> str | None:
        """Name the first error of any attempt, even if a retry has made up for it."""
        for trial in self.trials():
            causes = [error.cause for error in trial.errors] + [a.cause for a in trial.attempts]
            if trial.number != but and (cause := next(filter(None, [*causes, trial.cause]), None)):
                gpus = [gpu for a in trial.attempts[:1] for w in a.workers for gpu in w.gpus]
                return f"trial {trial.number} on GPU {','.join(gpus) or '?'}: {cause}"
        return None

    def _last_words(self) -> str:
        lines = filter(None, map(str.strip, self._log.read_text(errors="replace").splitlines()))
        return f"exit status {self._driver.returncode}: {' / '.join(list(lines)[-3:])}"


def wait(condition: Callable[[], bool], seconds: float | None = None) -> bool:
    deadline = time.monotonic() + (seconds or PATIENCE)
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return met


def is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
