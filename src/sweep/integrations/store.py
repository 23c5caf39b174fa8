"""Stores the files of a reported checkpoint. A `transformers.Trainer` adds those of its format.

checkpoint.ckpt   Lightning's own, of the fit that reported
rest.pt           if that is a copy of the task's own: all but its weights and moments, as reported
progress.pkl      where the fit stands: see `Progress`
state.pt          by rank, what the run has changed and the library leaves out
fit-0/, fit-1/    the same files from the task's earlier fits, if it made any
"""

import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from sweep.processes.private import at_exit
from sweep.record.folder import link_or_copy
from sweep.trial.session import CurrentTrial, active_session

CHECKPOINT = "checkpoint.ckpt"
PROGRESS = "progress.pkl"


@dataclass
class Progress:
    fit: int  # which of the task's calls to `fit`
    mid_epoch: bool
    finished: bool
    epoch_size: float = 0
    validation_interval: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    random_states: list[dict[str, Any]] = field(default_factory=list)  # by rank
    # Checkpoints of version 0.1.0 lack the rest.
    origin: tuple[int, int] = (0, 0)  # the epoch and the global step at which it began
    last_epoch_size: int | None = None
    obstacle: str | None = None  # why the trial cannot go on from here, and starts again
    parameter_groups: list[Any] = field(default_factory=list)  # by optimizer: names by group
    swapped_schedulers: bool = False
    trainer: int | None = None  # which of the task's Trainers
    loggers: list[Any] = field(default_factory=list)
    folder: str = ""  # the trial's
    source: str = "lightning"
    readings: dict[str, Any] = field(default_factory=dict)  # the meter's
    weights: dict[str, Any] = field(default_factory=dict)  # the fields of a `FitHistory`


class Store:
    """Numbers a task's fits, and keeps the newest checkpoint of each in a staging folder."""

    def __init__(self, staging: Path | None, source: str = "lightning") -> None:
        self._staging, self._source = staging, source
        self._root: Path | None = None
        self._fits = 0

    def next_fit(self, trial: CurrentTrial) -> "FitFiles":
        self._fits += 1
        return FitFiles(self._open(trial), self._fits - 1)

    def loggers_of(self, trial: CurrentTrial, trainer: int) -> list[Any]:
        """Describe the loggers of this Trainer, as they were at its newest checkpoint."""
        folders = self._open(trial).glob("fit-*")
        fits = [p for p in map(_read_progress, folders) if p and p.trainer == trainer]
        newest = max(fits, key=lambda progress: progress.fit, default=None)
        return newest.loggers if newest else []

    def _open(self, trial: CurrentTrial) -> Path:
        if self._root is None:
            if self._staging:
                self._staging.mkdir(parents=True, exist_ok=True)
            self._root = Path(tempfile.mkdtemp(prefix=f"sweep-{self._source}-", dir=self._staging))
            at_exit(partial(shutil.rmtree, self._root, True))
            # Reading `trial.checkpoint` would count as resuming from it.
            folder = vars(trial)["checkpoint"]
            if folder and (progress := _read_progress(folder)) and progress.source == self._source:
                self._adopt(trial, progress, self._root)
        return self._root

    def _adopt(self, trial: CurrentTrial, progress: Progress, root: Path) -> None:
        """Link the checkpoint's files, which the sweep may remove, or start the trial again."""
        assert trial.checkpoint
        fits = {folder.name: folder for folder in trial.checkpoint.glob("fit-*")}
        fits[f"fit-{progress.fit}"] = trial.checkpoint
        obstacles = (p.obstacle for p in map(_read_progress, fits.values()) if p)
        if (obstacle := next(filter(None, obstacles), None)) and (session := active_session()):
            print(f"The trial starts again from its beginning: {obstacle}.", file=sys.stderr)
            session.steps_done = 0
            return
        for name, folder in fits.items():
            link_tree(folder, root / name, skip="fit-*")


class FitFiles:
    def __init__(self, root: Path, number: int) -> None:
        self.number = number
        self._root = root
        self.folder = root / f"fit-{number}"
        self.checkpoint = self.folder / CHECKPOINT
        self.rest = self.folder / "rest.pt"
        self.state = self.folder / "state.pt"
        self.final = root / f"final-{number}.ckpt"
        self.progress = _read_progress(self.folder)
        # A later fit has reported, so the sweep has all the steps of this one.
        self.superseded = any(int(p.name[4:]) > number for p in root.glob("fit-*"))

    def clear(self) -> None:
        """Empty the folder. An old file is never rewritten: the sweep may hold a link to it."""
        empty(self.folder)

    @contextmanager
    def bundle(self, progress: Progress) -> Iterator[Path]:
        """Yield the folder to report, once the checkpoint is written."""
        (self.folder / PROGRESS).write_bytes(pickle.dumps(vars(progress)))
        with tempfile.TemporaryDirectory(dir=self._root, ignore_cleanup_errors=True) as parent:
            bundle = Path(parent, "checkpoint")
            link_tree(self.folder, bundle)
            for earlier in self._root.glob("fit-*"):
                if earlier != self.folder:
                    link_tree(earlier, bundle / earlier.name)
            yield bundle


def _read_progress(folder: Path) -> Progress | None:
    path = folder / PROGRESS
    if not path.exists():
        return None
    stored = pickle.loads(path.read_bytes())
    return Progress(**{f.name: stored[f.name] for f in fields(Progress) if f.name in stored})


def empty(folder: Path) -> None:
    """Make a folder, or remove what it holds. NFS keeps a file that is open, as `.nfs*`."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        with suppress(OSError):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def link_tree(source: Path, target: Path, skip: str = "") -> None:
    ignore = shutil.ignore_patterns(skip, ".nfs*")
    shutil.copytree(source, target, ignore=ignore, copy_function=link_or_copy)
