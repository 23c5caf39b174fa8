"""Builds the record that opens a run: what is run, by whom, with which code."""

import os
import platform
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version

from sweep.config.job import Job
from sweep.config.settings.schema import ALL
from sweep.record.events import DriverStarted
from sweep.record.objective import objective_fields
from sweep.record.state import SweepState

_PACKAGES = (
    *("hydra-ray-sweep", "ray", "torch", "pytorch-lightning", "lightning", "hydra-core"),
    *("omegaconf", "optuna", "hebo", "numpy", "transformers"),
)


def driver_started(job: Job) -> DriverStarted:
    settings, options = job.settings, job.settings.sweep
    return DriverStarted(
        job=job.to_dict(),
        trials=options.trials,
        max_time=options.max_time,
        target=options.target,
        patience=options.patience,
        keep_best=options.keep_best,
        keep_unfinished=options.keep_unfinished,
        mode=settings.mode,
        isolation=settings.isolation,
        searcher=settings.searcher.name,
        pruner=asdict(settings.pruner),
        host=socket.gethostname(),
        pid=os.getpid(),
        command=list(sys.orig_argv),
        versions=_versions(),
        git_commit=_git_commit(job.launch_dir),
        **objective_fields(job),
        own_files=options.workdir == "own",
        time=time.time(),
    )


def most_points(job: Job, state: SweepState) -> int | None:
    """Count the points of a finite space, and those tried before that lie outside it."""
    if (size := job.space.size) is None or size >= ALL:
        return None
    tried = (state.trials[number].params for number in state.study.members)
    return size + sum(not job.space.contains(params) for params in tried)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _git_commit(folder: str) -> str | None:
    """Name the launch folder's commit, with `-dirty` if tracked files differ from it."""
    command = [
        "git",
        "--no-optional-locks",
        "describe",
        "--always",
        "--dirty",
        "--abbrev=40",
        "--exclude=*",
    ]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    return None
