"""Keeps a command's Python process on its trial's GPUs, and its output apart from other ranks'.

Any Python 3.7 or later runs this file by its path, whether or not it has sweep.
"""

from __future__ import annotations

import contextlib
import os
import stat

DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
OWN_GPUS = "SWEEP_GPUS"
RANK_OUTPUT = "SWEEP_RANK_OUTPUT"  # names a folder, with a file for each rank but the first
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")


def keep_gpus(own: str | None = None) -> None:
    """Turn the ids of other trials' GPUs into this trial's, now and whenever they are set."""
    if own is None and OWN_GPUS not in os.environ:
        return
    gpus = os.environ[OWN_GPUS] if own is None else own

    class Environ(type(os.environ)):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, own_ids(value, gpus) if name in DEVICES else value)

    os.environ.__class__ = Environ
    os.environ[DEVICES[0]] = os.environ.get(DEVICES[0], gpus)
    if DEVICES[1] in os.environ:
        os.environ[DEVICES[1]] = os.environ[DEVICES[1]]


def own_ids(asked: str, own: str) -> str:
    """Keep ids that are the trial's. Read others as counting its GPUs, or else give it all."""
    ids, gpus = asked.replace(" ", "").split(","), own.split(",")
    if asked in ("", "-1") or set(ids) <= set(gpus):
        return asked
    counted = all(each.isdigit() and int(each) < len(gpus) for each in ids)
    return ",".join(gpus[int(each)] for each in ids) if counted else own


def divert_output(rank: int) -> None:
    """Send what a rank prints to a file of its own, unless the command has sent it elsewhere."""
    if rank <= 0 or RANK_OUTPUT not in os.environ:
        return
    path = os.path.join(os.environ.pop(RANK_OUTPUT), str(rank))
    with contextlib.suppress(OSError), open(path, "ab") as file:
        for descriptor in (1, 2):
            if os.isatty(descriptor) or _is_parents_pipe(descriptor):  # as under `| tee`
                os.dup2(file.fileno(), descriptor)


def _is_parents_pipe(descriptor: int) -> bool:
    own = os.fstat(descriptor)
    parents = f"/proc/{os.getppid()}/fd/{descriptor}"
    return stat.S_ISFIFO(own.st_mode) and os.path.samestat(own, os.stat(parents))


def start() -> None:
    keep_gpus()
    rank = next((os.environ[name] for name in _RANKS if name in os.environ), "")
    divert_output(int(rank) if rank.isdigit() else 0)
