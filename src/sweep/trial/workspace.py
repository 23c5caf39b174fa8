"""A trial's folder as its ranks see it: the real one on disk, or a copy of one in a store."""

import hashlib
import os
import re
import shutil
import socket
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.record.folder import checkpoint_path, log_path, trial_path
from sweep.record.location import open_folder
from sweep.record.task_file import load_task
from sweep.trial.messages import Assignment

# What we and Hydra put in an output folder before the task starts.
_NOT_THE_TASKS = re.compile(r"checkpoints|config\.yaml|output\.log|rank-\d+\.log|earlier-\d+")

PROBE_PATH = "logs/probe"


class Workspace:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._folder = open_folder(assignment.location)
        self._folder.expect_answers()  # the driver has had some
        self._trial = PROBE_PATH if assignment.probe else trial_path(assignment.number)
        key = hashlib.sha256(f"{assignment.location} {assignment.key}".encode()).hexdigest()
        self.scratch = Path(tempfile.gettempdir(), f"sweep-trial-{key[:16]}")  # on this node
        self._root = Path(self._folder.location) if self._folder.is_local else self.scratch
        self.dir = self._root / self._trial
        self.own_files = self.scratch / "written"  # by integrations, which never change them
        sweep_key = hashlib.sha256(assignment.location.encode()).hexdigest()[:16]
        here = self.scratch.with_name(f"sweep-claims-{sweep_key}")
        self.claims = self._root / "logs/claims" if self._folder.is_local else here
        self._aside: tuple[Path, Path] | None = None

    def log(self, rank: int) -> Path:
        return self.dir / PurePosixPath(log_path(self._assignment.number, rank)).name

    def open(self, rank: int) -> None:
        """Make the folder. A later attempt adds to the log of the earlier ones."""
        self._check_folder()
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        self.own_files.mkdir(exist_ok=True)
        self.dir.mkdir(parents=True, exist_ok=True)
        log = f"{self._trial}/{self.log(rank).name}"
        if not self._folder.is_local and not self.log(rank).exists() and self._folder.exists(log):
            self.log(rank).write_bytes(self._folder.read_bytes(log))

    def holds_leftovers(self, output: Path) -> bool:
        """Say whether this output folder is the trial's own, with an earlier attempt's files."""
        ours = output == self.dir or (
            self._root in output.parents and not output.is_relative_to(self.dir.parent)
        )
        return ours and any(
            path.name != ".hydra" and path.suffix != ".log" for path in self._tasks_files(output)
        )

    def make_room(self) -> None:
        """Clear the output folder, for an attempt that is to find it empty."""
        if self._assignment.probe:
            shutil.rmtree(self.dir, ignore_errors=True)
        elif self._assignment.set_aside:
            self._set_aside(Path(self._assignment.set_aside))

    def _check_folder(self) -> None:
        """Refuse to make the sweep's folder: it was moved, or this node lacks its mount."""
        if self._folder.is_local and not self._root.is_dir():
            raise UsageError(
                f"On {socket.gethostname()}: {self._folder} does not exist, so this trial's "
                "checkpoints would be lost.\n"
                "Mount that folder on every node, or use  sweep.dir=s3://BUCKET/NAME"
            )

    def _set_aside(self, output: Path) -> None:
        """Move the task's files from its output folder to `earlier-N` in the trial's folder."""
        target = next(p for n in count(1) if not (p := self.dir / f"earlier-{n}").exists())
        for path in self._tasks_files(output):
            target.mkdir(exist_ok=True)
            shutil.move(path, target)
        self._aside = target, output

    def bring_back(self) -> None:
        """Link what was set aside into the output folder, except what the task has made anew.

        The task may yet want its own best checkpoint.
        """
        if self._aside:
            (source, output), self._aside = self._aside, None
            with suppress(OSError):  # raised at the end, for the files that exist
                shutil.copytree(source, output, copy_function=os.link, dirs_exist_ok=True)

    def _tasks_files(self, output: Path) -> list[Path]:
        paths = list(output.iterdir()) if output.is_dir() else []
        return [p for p in paths if output != self.dir or not _NOT_THE_TASKS.fullmatch(p.name)]

    def whole_job(self) -> Job:
        return load_task(self._assignment.job, self._folder)

    def fetch_checkpoint(self, rank: int) -> Path | None:
        if self._assignment.checkpoint is None:
            return None
        return self._folder.fetch(self._assignment.checkpoint, self.scratch / f"resumed-{rank}")

    def keep_checkpoint(self, source: Path, step: int) -> tuple[str, tuple[int, int]]:
        """Store a checkpoint, and give its path and its size as stored."""
        if not source.is_dir():
            raise NotADirectoryError(f"A checkpoint is a folder, and {source} is not one.")
        if self.dir.resolve().is_relative_to(source.resolve()):
            raise ValueError(
                f"The checkpoint {source} would contain itself: use a folder inside trial.dir."
            )
        kept = checkpoint_path(self._assignment.number, step, self._assignment.attempt)
        self._check_folder()
        self._folder.put(source, kept, link=source.is_relative_to(self.own_files))
        if not self._folder.is_local:
            self._upload(self.log(0))
        return kept, self._folder.size(kept)

    def close(self) -> None:
        """Move a copy's files to the store, once the trial's processes are gone."""
        if not self._folder.is_local:
            for file in self.dir.rglob("*"):
                if file.is_file():
                    with suppress(FileNotFoundError):
                        self._upload(file)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _upload(self, file: Path) -> None:
        self._folder.put(file, str(PurePosixPath(file.relative_to(self._root))))
