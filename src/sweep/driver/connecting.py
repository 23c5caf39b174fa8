"""Connects a driver to Ray, and keeps the logs of that."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.config.job import Job
from sweep.config.secrets.mask import hide
from sweep.driver.head_watch import exiting_without_head
from sweep.driver.signals import Signals
from sweep.errors import RayDidNotStart, SweepError
from sweep.record.folder import Folder
from sweep.record.journal import holds_sweep

if TYPE_CHECKING:
    from sweep.cluster.connection import Cluster


@contextmanager
def connected(job: Job, logs: Path, closers: ExitStack, signals: Signals) -> Iterator["Cluster"]:
    from sweep.cluster.connection import connect, own_lease

    with (
        connect(job.settings, logs, job.environment_names) as cluster,
        exiting_without_head(own_lease(), closers, signals),
    ):
        yield cluster


@contextmanager
def log_folder(folder: Folder | None) -> Iterator[Path]:
    """Make a folder for Ray's and the searcher's logs, which join the sweep's if it starts."""
    logs = Path(tempfile.mkdtemp(prefix="sweep-logs-"))
    keep = False
    try:
        yield logs
    except RayDidNotStart:
        keep = True
        raise
    finally:
        with suppress(SweepError):
            if folder and folder.exists("") and holds_sweep(folder):
                for log in logs.glob("*.log"):
                    name = f"logs/{log.name}"
                    earlier = folder.read_bytes(name) if folder.exists(name) else b""
                    if text := log.read_text(errors="replace"):
                        folder.write_bytes(name, earlier + hide(text).encode())
        if not keep:
            shutil.rmtree(logs, ignore_errors=True)
