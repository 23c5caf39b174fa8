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
from sweep.driver import source_files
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
        code=source_files.fingerprints(job),
        time=time.time(),
    )


def code_changes(state: SweepState) -> str | None:
    """Say which source files differ from those that the earlier runs trained with."""
    before: dict[str, str] = {}
    for driver in state.drivers[:-1]:
        before |= driver.code
    files = source_files.changed(before, state.driver.code)
    if not files or not any(trial.score is not None or trial.reports for trial in state.trials):
        return None
    named = ", ".join(files[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")
    return (
        f"The code has changed since this sweep last ran ({named}). Finished trials are not run "
        "again, so their scores are those of the old code. To score the new code alone, start a "
        "sweep in another folder."
    )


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
