"""A trial's folder as its ranks see it: the real one on disk, or a copy of one in a store."""

import fcntl
import hashlib
import os
import re
import shutil
import socket
import tempfile
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath

from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.record.checksums import checksum_during, has_changed
from sweep.record.folder import checkpoint_path, log_path, trial_path
from sweep.record.location import open_folder
from sweep.record.task_file import load_task
from sweep.trial.failure import Damaged
from sweep.trial.going_on import EarlierFiles
from sweep.trial.messages import Assignment, Stored
from sweep.workdir import own_files, python_calls
from sweep.workdir.claims import claims_of
from sweep.workdir.copy import FILES, WorkingCopy
from sweep.workdir.guard import Guard
from sweep.workdir.snapshot import Code

# What we and Hydra put in an output folder before the task starts.
_NOT_THE_TASKS = re.compile(rf"{own_files.OURS.pattern}|{FILES}|earlier-\d+")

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
        # Named as a half-written checkpoint, which the driver removes if this node cannot.
        self._beside_kept = (
            self.dir / "checkpoints" / f".step-0.{assignment.attempt}.{key[:8]}.partial"
        )
        self.copy, self.earlier = WorkingCopy(self.dir), EarlierFiles(self.scratch)
        self._aside: tuple[Path, Path] | None = None

    @cached_property
    def guard(self) -> Guard:
        a, root = self._assignment, os.path.realpath(self._root)
        claims, name = claims_of(self._folder), f"trial {a.number}"
        return Guard(self.copy, claims, name, self.scratch, root, a.since, a.own_keys)

    @cached_property
    def staging(self) -> Path:
        """Where integrations write a checkpoint's files, which they never change.

        Beside the kept checkpoints, every node can write there, and a link replaces each copy.
        """
        beside = self._folder.is_local and _has_hard_links(self._root)
        return self._beside_kept if beside else self.scratch / "staging"

    @property
    def is_guarded(self) -> bool:
        return self._assignment.job.settings.sweep.workdir == "own" and self.copy.exists

    def log(self, rank: int) -> Path:
        return self.dir / PurePosixPath(log_path(self._assignment.number, rank)).name

    def never_remade(self) -> AbstractContextManager[None]:
        """Keep this process from making the sweep's folder, which may be moved at any moment."""
        return python_calls.before_making(self._root, self._check_folder)

    def open(self, rank: int) -> None:
        """Make the folder. A later attempt adds to the log of the earlier ones."""
        self._check_folder()
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        self.dir.mkdir(parents=True, exist_ok=True)
        log = f"{self._trial}/{self.log(rank).name}"
        if not self._folder.is_local and not self.log(rank).exists() and self._folder.exists(log):
            self.log(rank).write_bytes(self._folder.read_bytes(log))

    def prepare(self, rank: int, launch: str) -> None:
        """Make the working copy, with the files that the attempt is to find. Once for each node.

        `launch` is the launch folder's place on this node.
        """
        a = self._assignment
        if a.probe and not (rank and self._folder.is_local):
            shutil.rmtree(self.dir, ignore_errors=True)
        self.open(rank)
        self.guard.begin()
        if rank and self._folder.is_local:
            return
        self.copy.collect(self._is_claimed)  # an earlier attempt was killed
        for staged in self._beside_kept.parent.glob(".step-0.*.partial"):
            shutil.rmtree(staged, ignore_errors=True)
        (self.dir / own_files.REMOVED).unlink(missing_ok=True)
        if a.attempt > 1 and not self._folder.is_local:
            self._download()
        if a.set_aside or a.afresh:
            self._set_aside(Path(a.set_aside or self.dir))
        code = Code.load(self._folder, a.code) if a.code else None
        if code and (a.job.settings.sweep.workdir == "own" or not code.is_in(launch)):
            self.copy.make(code, launch, self.guard.claims.shared())
        restored = self.copy.restore() if self.copy.exists else []
        outputs = filter(None, (self._hydras_output(), self.dir))
        others = [path for output in outputs for path in self._tasks_files(output)]
        restored += [str(f.resolve()) for p in others for f in (p, *p.rglob("*")) if f.is_file()]
        self.earlier.begin(path for path in restored if not own_files.is_log(path))

    def watch(self) -> None:
        """Guard this Python's calls."""

        def on_read(path: str) -> None:
            own = path in earlier or (guard and guard.before_reading(path))
            if own and self._assignment.earlier and path not in noted:
                noted.add(path)
                self.earlier.note_read(path)

        noted: set[str] = set()
        earlier, guard = self.earlier.times, self.guard if self.is_guarded else None
        if guard or earlier:
            python_calls.watch(guard, on_read)

    def note_output(self, output: Path) -> None:
        """Record Hydra's output folder, if it lies elsewhere in the sweep's."""
        if self._root in output.parents and not output.is_relative_to(self.dir.parent):
            (self.dir / own_files.OUTPUT).write_text(str(output.relative_to(self._root)))

    def leftovers(self) -> Path | None:
        """Name the output folder, if an earlier attempt has left files there or in the copy."""
        return (self._hydras_output() or self.dir) if self.earlier.times else None

    def _hydras_output(self) -> Path | None:
        with suppress(FileNotFoundError):
            return self._root / (self.dir / own_files.OUTPUT).read_text()
        return None

    def _check_folder(self) -> None:
        """Refuse to make the sweep's folder: it was moved, or this node lacks its mount."""
        if self._folder.is_local and not self._root.is_dir():
            raise UsageError(
                f"On {socket.gethostname()}: {self._folder} does not exist, so this trial's "
                "checkpoints would be lost.\n"
                "Mount that folder on every node, or use  sweep.dir=s3://BUCKET/NAME"
            )

    def _set_aside(self, output: Path) -> None:
        """Move the task's files, of its output folder and its copy, to `earlier-N`."""
        target = next(p for n in count(1) if not (p := self.dir / f"earlier-{n}").exists())
        for path in filter(Path.exists, (*self._tasks_files(output), self.copy.files)):
            target.mkdir(exist_ok=True)
            shutil.move(path, target)
            if not self._folder.is_local:
                self._folder.remove(f"{self._trial}/{path.name}")
        self._aside = None if self._assignment.afresh else (target, output)

    def bring_back(self) -> None:
        """Link what was set aside into the output folder, except what the task has made anew.

        The task may yet want its own best checkpoint.
        """
        if self._aside:
            (source, output), self._aside = self._aside, None
            with suppress(OSError):  # raised at the end, for the files that exist
                shutil.copytree(
                    source,
                    output,
                    ignore=lambda folder, _: [FILES] * (folder == str(source)),
                    copy_function=os.link,
                    dirs_exist_ok=True,
                )

    def _tasks_files(self, output: Path) -> list[Path]:
        paths = list(output.iterdir()) if output.is_dir() else []
        return [p for p in paths if output != self.dir or not _NOT_THE_TASKS.fullmatch(p.name)]

    def whole_job(self) -> Job:
        return load_task(self._assignment.job, self._folder)

    def fetch_checkpoint(self, rank: int) -> Path | None:
        if self._assignment.checkpoint is None:
            return None
        folder = self._fetch_once(self._assignment.checkpoint)
        if not rank and has_changed(folder, self._assignment.checksum):
            raise Damaged(f"{self._assignment.checkpoint} does not match its checksum")
        return folder

    def _fetch_once(self, path: str) -> Path:
        """Download it for all the ranks of this node."""
        attempt = self.scratch / f"resumed-{self._assignment.attempt}"
        if self._folder.is_local:
            return self._folder.fetch(path, attempt)
        with attempt.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not attempt.exists():
                self._folder.fetch(path, partial := attempt.with_suffix(".partial"))
                partial.rename(attempt)
        return attempt / path

    def keep_checkpoint(self, source: Path, step: int) -> Stored:
        if not source.is_dir():
            raise NotADirectoryError(f"A checkpoint is a folder, and {source} is not one.")
        if self.dir.resolve().is_relative_to(source.resolve()):
            raise ValueError(
                f"The checkpoint {source} would contain itself: use a folder inside trial.dir."
            )
        kept = checkpoint_path(self._assignment.number, step, self._assignment.attempt)
        self._check_folder()
        link = source.is_relative_to(self.staging)
        checksum = checksum_during(lambda: self._folder.put(source, kept, link=link), source)
        if not self._folder.is_local:
            self._upload(self.log(0))
        return Stored(step, kept, self._folder.size(kept), checksum=checksum)

    def close(self) -> None:
        """Keep what the trial wrote, once its processes are gone."""
        shutil.rmtree(self._beside_kept, ignore_errors=True)
        with self.never_remade():
            self.copy.collect(self._is_claimed)
        if self._assignment.probe:
            shutil.rmtree(self.copy.files, ignore_errors=True)
        if not self._folder.is_local:
            for file in self.dir.rglob("*"):
                if file.is_file():
                    with suppress(FileNotFoundError):
                        self._upload(file)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _is_claimed(self, path: str) -> bool:
        return self.guard.claims.owner(path) == self.guard.trial

    def _download(self) -> None:
        for path in own_files.listed(self._folder, self._assignment.number):
            if not (self._root / path).exists() and "/earlier-" not in path:
                self._folder.fetch(path, self._root)

    def _upload(self, file: Path) -> None:
        self._folder.put(file, str(PurePosixPath(file.relative_to(self._root))))


def _has_hard_links(folder: Path) -> bool:
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".links-", dir=folder) as name:
        Path(name, "first").touch()
        os.link(f"{name}/first", f"{name}/second")
        return True
    return False
