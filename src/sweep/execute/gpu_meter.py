"""Samples the utilisation and memory of an attempt's GPUs through NVML, which starts no CUDA."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import Any

import pynvml

from sweep.record.events import GpuUse


class GpuMeter:
    def __init__(self, ids: Iterable[str], shared: bool) -> None:
        """`ids` are as in CUDA_VISIBLE_DEVICES. On a `shared` GPU, other trials hold memory too."""
        self._gpus = [handle for handle in map(_handle, ids) if handle is not None]
        self._shared = shared
        self._samples = self._peak = self._total = 0
        self._sum = 0.0

    def sample(self, pids: Collection[int]) -> None:
        with suppress(pynvml.NVMLError):  # MIG, for one, has no utilisation
            for gpu in self._gpus:
                memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
                users = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
                own = sum(user.usedGpuMemory or 0 for user in users if user.pid in pids)
                # In a container NVML names the host's process ids.
                self._peak = max(self._peak, own or (0 if self._shared else memory.used))
                self._total = memory.total
            if self._gpus:
                self._sum += fmean(pynvml.nvmlDeviceGetUtilizationRates(g).gpu for g in self._gpus)
                self._samples += 1

    def use(self) -> GpuUse | None:
        if not self._samples:
            return None
        return GpuUse(round(self._sum / self._samples / 100, 3), self._peak, self._total)


@cache
def _handle(name: str) -> Any:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if name.isdigit():
            return pynvml.nvmlDeviceGetHandleByIndex(int(name))
        return pynvml.nvmlDeviceGetHandleByUUID(name)
    return None
