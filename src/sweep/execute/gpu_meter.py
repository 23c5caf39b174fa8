"""Samples the utilisation and memory of an attempt's GPUs through NVML, which starts no CUDA."""

import os
import socket
import subprocess
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import Any

import pynvml

from sweep.processes import cuda
from sweep.record.events import GpuUse
from sweep.trial.messages import GpuState


class GpuMeter:
    def __init__(self, ids: Iterable[str], shared: bool) -> None:
        """Made before the task starts. On a `shared` GPU, other trials hold memory too.

        `ids` are as in CUDA_VISIBLE_DEVICES.
        """
        self._gpus = {name: _Gpu(name, shared) for name in ids}
        self._samples, self._sum = 0, 0.0
        self._was_busy = False

    def sample(self, pids: Collection[int], busy: bool = True) -> None:
        """`busy`: the task's own code runs, so that the utilisation counts."""
        for gpu in self._gpus.values():
            gpu.read_memory(pids)
        self._was_busy |= busy
        with suppress(pynvml.NVMLError):  # MIG has no utilisation
            handles = [gpu.handle for gpu in self._gpus.values() if gpu.handle is not None]
            if busy and handles:
                self._sum += fmean(pynvml.nvmlDeviceGetUtilizationRates(h).gpu for h in handles)
                self._samples += 1

    def use(self) -> GpuUse | None:
        if not (self._was_busy and (gpus := [gpu for gpu in self._gpus.values() if gpu.total])):
            return None
        utilisation = round(self._sum / self._samples / 100, 3) if self._samples else None
        return GpuUse(utilisation, max(gpu.peak for gpu in gpus), min(gpu.total for gpu in gpus))

    def states(self) -> dict[tuple[str, str], GpuState]:
        return {(socket.gethostname(), name): gpu.state() for name, gpu in self._gpus.items()}


class _Gpu:
    def __init__(self, name: str, shared: bool) -> None:
        self.handle, self.peak, self.total = None, 0, 0
        self._shared, self._lost, self._others = shared, False, 0
        try:
            self.handle = handle_of(name)
            memory = pynvml.nvmlDeviceGetMemoryInfo(self.handle)
            self.total, self._others = memory.total, memory.used
        except pynvml.NVMLError as error:
            self._lost = error.value == pynvml.NVML_ERROR_GPU_IS_LOST
        self._errors = self._count_errors()

    def read_memory(self, pids: Collection[int]) -> None:
        with suppress(pynvml.NVMLError):
            if self.total:
                used = pynvml.nvmlDeviceGetMemoryInfo(self.handle).used
                users = pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)
                if own := sum(user.usedGpuMemory or 0 for user in users if user.pid in pids):
                    self._others = max(used - own, 0)
                elif not self._shared:  # in a container, NVML names the host's process ids
                    self._others = min(self._others, used)
                    own = used - self._others
                self.peak = max(self.peak, own)

    def state(self) -> GpuState:
        faulty = self._count_errors() > self._errors or self._lost
        return GpuState(self._others / self.total if self.total else 0, faulty)

    def _count_errors(self) -> int:
        kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        try:
            return pynvml.nvmlDeviceGetTotalEccErrors(self.handle, *kind) if self.total else 0
        except pynvml.NVMLError as error:  # most often, it has no ECC
            self._lost |= error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            return 0


@cache
def handle_of(name: str) -> Any:
    """Find the device that CUDA_VISIBLE_DEVICES names so. Raises `NVMLError`."""
    pynvml.nvmlInit()
    if name.isdigit() and _is_numbered_alike():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    if not name.isdigit():
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_InvalidArgument):
            return pynvml.nvmlDeviceGetHandleByUUID(name)  # CUDA also takes the start of one
    uuid = _uuid_from_cuda(name)
    with suppress(pynvml.NVMLError_NotFound):
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def _is_numbered_alike() -> bool:
    """NVML goes by the bus. CUDA puts faster GPUs first, and under MIG it counts slices."""
    models = set()
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            models.add(pynvml.nvmlDeviceGetName(handle))
            if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                return False
    return len(models) <= 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _uuid_from_cuda(name: str) -> str:
    """Ask in a process of its own, as CUDA cannot be stopped again."""
    command = [sys.executable, "-c", f"import {cuda.__name__} as c; print(c.first_uuid())"]
    with suppress(OSError, subprocess.SubprocessError):
        variables = os.environ | {cuda.CUDA_DEVICES: name}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
        return done.stdout.strip()
    return ""
