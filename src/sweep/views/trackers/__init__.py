"""Experiment trackers. They are fed by a process of their own, which can hang or die alone."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, Self

from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.record.folder import Folder
from sweep.record.journal import load_state, to_stderr
from sweep.record.state import SweepState
from sweep.text import command
from sweep.views.trackers.options import DEFAULT_WAIT, check_tracker, local_dir

__all__ = ["Trackers", "catch_up", "check_tracker"]

HURRIED_WAIT = 3


class Trackers:
    """Feeds the tracker while open. Trouble becomes a notice, given on another thread."""

    def __init__(
        self, folder: Folder, options: Mapping[str, Any], notice: Callable[[str], None]
    ) -> None:
        self._folder, self._options, self._notice = folder, dict(options), notice
        self._name = options.get("name", "none")
        self._process: subprocess.Popen[str] | None = None
        self.wait: float | None = options.get("wait", DEFAULT_WAIT)
        self.caught_up = self._name == "none"

    def hurry(self) -> None:
        """Shorten the wait for the tracker, as the sweep was told to stop."""
        self.wait = HURRIED_WAIT if self.wait is None else min(self.wait, HURRIED_WAIT)

    def __enter__(self) -> Self:
        if self._name != "none":
            try:
                self._start()
            except OSError as error:
                self._notice(f"Tracker {self._name} is off: {error}. The sweep goes on.")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        process = self._process
        if process is None:
            return
        if kind is not None:
            self.hurry()
        try:
            self._tell("finish")
            with suppress(subprocess.TimeoutExpired):
                self.caught_up = process.wait(self.wait) == 0
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            with suppress(OSError):
                process.stdin.close()  # type: ignore[union-attr]
        self._listener.join(HURRIED_WAIT)
        if not self.caught_up:
            again = command("export", self._folder.location, "--track", f"tracker={self._name}")
            self._notice(
                f"Tracker {self._name} may lack some results; see {self._log}\n"
                f"Send the rest with: {again}"
            )

    def _start(self) -> None:
        directory = local_dir(self._folder, self._options)
        directory.mkdir(parents=True, exist_ok=True)
        self._log = directory / "tracker.log"
        with self._log.open("ab") as log:
            # -P, because a folder named wandb or mlflow often lies in the working directory.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}.feed"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                start_new_session=True,
            )
        self._listener = threading.Thread(
            target=self._listen, args=(self._process.stdout,), daemon=True
        )
        self._listener.start()
        self._tell(json.dumps([self._folder.location, self._options]))  # a URI may hold a password

    def _tell(self, line: str) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                print(line, file=self._process.stdin, flush=True)

    def _listen(self, messages: IO[str]) -> None:
        with messages:
            for message in messages:
                self._notice(message.rstrip())


def catch_up(folder: Folder, state: SweepState, overrides: list[str]) -> bool:
    """Send an ended sweep to its tracker, however long it takes, and say whether all arrived."""
    if state.state == "running":
        raise UsageError(f"The sweep in {folder} is running. Send its results once it has stopped.")
    stored = Job.from_dict(load_state(folder, secrets=True).driver.job)
    options = with_overrides(stored, overrides).settings.tracker
    check_tracker(options)
    if options.get("name", "none") == "none":
        example = command("export", folder.location, "--track", "tracker=tensorboard")
        raise UsageError(f"This sweep has no tracker. Name one:  {example}")
    with Trackers(folder, options, to_stderr) as trackers:
        trackers.wait = None
    return trackers.caught_up
