"""Keeps a large pickled task beside the journal, which every command reads whole."""

from dataclasses import replace

from sweep.config.job import Job
from sweep.config.secrets.in_files import pickle_has_secret
from sweep.config.secrets.mask import current
from sweep.errors import UsageError
from sweep.record.folder import Folder

NAME = "task.pickle"  # which then stands in the job, where it cannot be a pickle
LARGE = 2**20


def is_large(job: Job) -> bool:
    return len(job.pickled or "") > LARGE


def store_task(job: Job, folder: Folder) -> Job:
    """Give the job as it is journalled and sent to trials."""
    if not is_large(job):
        return job
    pickled = job.pickled or ""
    write = folder.write_private if pickle_has_secret(pickled, current()) else folder.write_bytes
    write(NAME, pickled.encode())
    return replace(job, pickled=NAME)


def load_task(job: Job, folder: Folder) -> Job:
    if job.pickled != NAME:
        return job
    try:
        return replace(job, pickled=folder.read_bytes(NAME).decode())
    except FileNotFoundError:
        raise UsageError(
            f"{folder.uri(NAME)} is gone, and held the sweep's task. Put it back, or call "
            "sweep.run again with this dir."
        ) from None
