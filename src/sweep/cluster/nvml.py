"""Lists this machine's NVIDIA devices, and the processes on them, without starting CUDA."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pynvml


@dataclass(frozen=True)
class Device:
    """A GPU, or under MIG one of its slices."""

    uuid: str
    label: str  # as nvidia-smi numbers it: `1`, or `1:0` for a slice
    name: str
    handle: Any = field(compare=False)

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")

    def memory(self) -> tuple[int, int] | None:
        """Give the free and the total bytes. A GPU that shares the host's memory has no answer."""
        found = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return found and (found.free, found.total)

    def is_exclusive(self) -> bool:
        """Say whether it admits only one process."""
        mode = _ask(pynvml.nvmlDeviceGetComputeMode, self.handle)
        return bool(mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)

    def pids(self) -> list[int]:
        """List the processes with memory on it. In a container these may be the host's ids."""
        found = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle)
        # Some drivers list a process with no memory on each GPU that it has peer access to.
        return [each.pid for each in found or () if each.usedGpuMemory != 0]


def devices() -> list[Device]:
    """List those that answer. Without NVIDIA's driver there are none."""
    found: list[Device] = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # it is lost, or a cgroup withholds it
                for label, handle in _parts(index):
                    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
                    found.append(Device(uuid, label, name, handle))
    return found


def driver() -> str:
    """Describe NVIDIA's driver, or say why NVML cannot."""
    try:
        pynvml.nvmlInit()
        major, minor = divmod(pynvml.nvmlSystemGetCudaDriverVersion() // 10, 100)
        return f"NVIDIA driver {pynvml.nvmlSystemGetDriverVersion()}, for CUDA {major}.{minor}"
    except pynvml.NVMLError as error:
        return f"NVML does not answer: {error}"


def _parts(index: int) -> Iterator[tuple[str, Any]]:
    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
    modes = _ask(pynvml.nvmlDeviceGetMigMode, gpu)  # now, and after a reset
    if not modes or modes[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        yield str(index), gpu
        return
    for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        if (part := _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, number)) is not None:
            yield f"{index}:{number}", part


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return None
