"""Inspects a node. Runs on that node, in a process that ends afterwards."""

import os
import platform
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import psutil

from sweep.cluster import code, private
from sweep.cluster.allocation import gpu_ids
from sweep.config.job import Job
from sweep.config.task import import_task
from sweep.errors import SweepError
from sweep.record import task_file
from sweep.record.folder import Folder
from sweep.workdir.copy import WorkingCopy
from sweep.workdir.snapshot import Code

_PACKAGES = {"Ray": "ray", "torch": "torch", "sweep": "hydra-ray-sweep"}


@dataclass
class NodeProbe:
    versions: dict[str, str]
    interfaces: list[str]
    free_disk: dict[str, int]  # bytes, by folder
    shipped: bool = False
    task_tried: bool = False
    task_error: str | None = None
    storage_error: str | None = None
    installed_gpus: int = 0
    torch_gpus: int = 0


def probe_local(folder: Folder) -> NodeProbe:
    """Read this machine's versions, interfaces and free disk space, which costs nothing."""
    versions = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name, package in _PACKAGES.items():
        versions[name] = "none"
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(package).partition("+")[0]
    free = {}
    for path in [tempfile.gettempdir(), *([folder.location] if folder.is_local else [])]:
        with suppress(OSError):
            free[path] = shutil.disk_usage(path).free
    return NodeProbe(versions, sorted(psutil.net_if_addrs()), free)


def identity() -> tuple[str, ...]:
    """Give a value that is equal in two processes that would import the same modules."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    own = [path for path in paths if path and not code.is_ray_copy(path)]
    return (socket.gethostname(), sys.executable, *own)


def probe_node(
    job: Job, folder: Folder, marker: str, frozen: Code, proven: tuple[str, ...] | None
) -> NodeProbe:
    """Inspect this node, and try the storage, the GPUs and the task.

    `marker` is a file that the driver wrote. The task is known to import under `proven`.
    """
    probe = probe_local(folder)
    probe.storage_error = _storage_error(folder, marker)
    here = code.code_dir(job.launch_dir)
    probe.shipped = not frozen.is_in(here)
    probe.installed_gpus, variable = private.installed_gpus()
    if probe.installed_gpus:
        probe.torch_gpus = _torch_gpus(variable)
    named = job.script or job.settings.task or job.settings.sweep.command
    if named and job.pickled != task_file.NAME and (probe.shipped or identity() != proven):
        probe.task_tried = True
        with tempfile.TemporaryDirectory(prefix="sweep-code-") as scratch:
            (copy := WorkingCopy(Path(scratch))).make(frozen, here, [])
            try:
                import_task(replace(job, launch_dir=copy.enter()), new_space=False)
            except SweepError as error:
                probe.task_error = str(error)
    return probe


def _storage_error(folder: Folder, marker: str) -> str | None:
    try:
        folder.read_bytes(marker)
        reply = f"{marker}-{os.urandom(4).hex()}"
        folder.write_bytes(reply, b"")
        folder.remove(reply)
    except FileNotFoundError:
        return f"it does not see a file that the driver wrote in {folder}."
    except SweepError as error:
        return str(error)
    return None


def _torch_gpus(variable: str) -> int:
    # Ray may hide the GPUs from a task that reserved none. The raylet has the node's own list.
    os.environ.pop(variable, None)
    with suppress(psutil.Error):
        if (listed := psutil.Process(os.getppid()).environ().get(variable)) is not None:
            os.environ[variable] = listed
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)  # NVML does not notice an old driver
    try:
        import torch
    except ImportError:
        return 0
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    ids = gpu_ids(os.environ.get(variable, ""))
    # CUDA may show a process only the first of its MIG slices. A trial is given one.
    return len(ids) if count and any(name.startswith("MIG-") for name in ids) else count
