"""Tells what this process has done with the machine's GPUs, and never starts CUDA to find out."""

import os
import sys
from contextlib import suppress
from typing import Any

CUDA_DEVICES, HIP_DEVICES = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_ROCM_FILE = "/dev/kfd"
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", _ROCM_FILE)  # the second is WSL's


def is_present() -> bool:
    """Say whether this machine has a GPU driver."""
    return any(map(os.path.exists, _DRIVER_FILES))


def has_started() -> bool:
    """Say whether CUDA or ROCm has started here, after which no fork can use it.

    torch knows only of its own start, and not of a bare `cuInit`.
    """
    return _torch_has_started() or _device_count() is not None or _has_open(_ROCM_FILE)


def holds_context() -> bool:
    """Say whether this process keeps memory on a GPU, as it will until it ends."""
    from ctypes import byref, c_int, c_uint

    count = _device_count()
    if count is None:
        return _torch_has_started()
    driver, device, flags, active = _loaded_driver(), c_int(), c_uint(), c_int()
    for index in range(count):
        driver.cuDeviceGet(byref(device), index)
        driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(active))
        if active.value:
            return True
    return False


def first_uuid() -> str:
    """Give the UUID of the first visible device or MIG slice. This alone here does start CUDA."""
    from ctypes import CDLL, byref, c_int, create_string_buffer
    from uuid import UUID

    driver, device, uuid = CDLL("libcuda.so.1"), c_int(), create_string_buffer(16)
    driver.cuInit(0)
    driver.cuDeviceGet(byref(device), 0)
    driver.cuDeviceGetUuid_v2(uuid, device)
    return str(UUID(bytes=uuid.raw))


def name_rocm_devices() -> None:
    """Restate ROCR_VISIBLE_DEVICES, which Slurm sets, for Ray, which does not import without.

    HIP numbers the devices that ROCR leaves it from 0.
    """
    listed = os.environ.get("ROCR_VISIBLE_DEVICES")
    if listed is not None and os.path.exists(_ROCM_FILE):
        count = len([name for name in listed.split(",") if name.strip()])
        os.environ.setdefault(HIP_DEVICES, ",".join(map(str, range(count))))


def _torch_has_started() -> bool:
    module = sys.modules.get("torch.cuda")
    return bool(module and module.is_initialized())


def _device_count() -> int | None:
    """Count NVIDIA's devices. Its driver answers only after `cuInit`."""
    from ctypes import byref, c_int

    driver, count = _loaded_driver(), c_int()
    return count.value if driver and driver.cuDeviceGetCount(byref(count)) == 0 else None


def _loaded_driver() -> Any:
    from ctypes import CDLL

    with suppress(OSError):
        return CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    return None


def _has_open(path: str) -> bool:
    files = "/proc/self/fd"
    names = os.listdir(files) if os.path.exists(path) and os.path.isdir(files) else []
    return any(os.path.realpath(f"{files}/{name}") == path for name in names)
