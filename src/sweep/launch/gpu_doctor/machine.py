"""Finds the GPUs that a sweep would be given here, and those of them that are free to try."""

import os
import platform
from dataclasses import dataclass, field
from importlib import metadata

import pynvml

from sweep.cluster import nvml, private
from sweep.cluster.embedded import local_size
from sweep.config.settings import ClusterSettings
from sweep.errors import UsageError
from sweep.execute.gpu_meter import handle_of
from sweep.placement.wording import size
from sweep.text import count

LEAST_FREE = 3 * 2**30  # bytes: two contexts, and room for whoever else is there
_PACKAGES = ("hydra-ray-sweep", "torch", "pytorch-lightning", "ray")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "SLURM_JOB_GPUS")


@dataclass
class Machine:
    variable: str  # that narrows the GPUs
    logical: bool
    gpus: dict[str, nvml.Device | None]  # to try, by their id there; None if NVML has no such one
    left_out: dict[str, str] = field(default_factory=dict)  # why, by id
    lines: list[str] = field(default_factory=list)  # that describe it

    @property
    def team(self) -> list[str]:
        """List the GPUs that can work on one trial. NCCL does not join MIG slices."""
        whole = [name for name, gpu in self.gpus.items() if not (gpu and gpu.is_slice)]
        return whole or list(self.gpus)[:1]


def examine(settings: ClusterSettings) -> Machine:
    offered, variable = local_size(settings), private.installed_gpus()[1]
    if not offered.gpus:
        raise UsageError(
            f"There is no GPU to try. {_why_none(settings, variable)}\n"
            "To rehearse on the CPU, which proves nothing of a GPU:  "
            "python -m sweep doctor --gpus cluster.gpus=2"
        )
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    machine = Machine(variable, offered.logical, {})
    machine.lines += [versions, f"Python {platform.python_version()} on {platform.platform()}"]
    machine.lines += [f"{nvml.driver()}; {count(offered.cpus, 'CPU')}"]
    names = [name for name in os.environ if name in _VARIABLES or name.startswith("NCCL_")]
    machine.lines += [f"{name}={os.environ[name]}" for name in sorted(names)]
    for name in offered.gpus:
        device = None if offered.logical else _device(name)
        text = _describe(device) if device else "logical" if offered.logical else "unknown to NVML"
        if device and (reason := _why_not(device)):
            machine.left_out[name] = reason
        else:
            machine.gpus[name] = device
        machine.lines.append(f"GPU {name}: {text}")
    return machine


def _device(name: str) -> nvml.Device | None:
    try:
        uuid = pynvml.nvmlDeviceGetUUID(handle_of(name))
    except pynvml.NVMLError:
        return None
    return next((device for device in nvml.devices() if device.uuid == uuid), None)


def _describe(device: nvml.Device) -> str:
    parts = [device.name, f"{device.label} in nvidia-smi"]
    if memory := device.memory():
        parts.append(f"{size(memory[0])} of {size(memory[1])} free")
    if others := len(device.pids()):
        parts.append(f"in use by {others} other {'process' if others == 1 else 'processes'}")
    return ", ".join(parts + ["exclusive mode"] * device.is_exclusive())


def _why_not(device: nvml.Device) -> str | None:
    if device.is_exclusive() and device.pids():
        return "it admits one process, and has one"
    if (memory := device.memory()) and memory[0] < min(LEAST_FREE, memory[1] / 2):
        return f"only {size(memory[0])} is free, and a trial could harm the work that is there"
    return None


def _why_none(settings: ClusterSettings, variable: str) -> str:
    if settings.gpus == 0:
        return "cluster.gpus is 0."
    if not private.installed_gpus()[0]:
        return f"{nvml.driver()}."
    if variable in os.environ:
        return f"{variable} is {os.environ[variable]!r}."
    return "This Slurm job has none. Ask for some:  srun --gres=gpu:2 python -m sweep doctor --gpus"
