"""Stands in for NVIDIA's driver library, in a process that torch believes has not started CUDA."""

import ctypes
from types import SimpleNamespace

NOT_INITIALIZED = 3


def loader(*, started, contexts=()):
    """A `ctypes.CDLL` whose libcuda has two devices, with a context on those in `contexts`."""

    def count(result):
        result._obj.value = 2
        return 0 if started else NOT_INITIALIZED

    def get(device, index):
        device._obj.value = index

    def state(device, flags, active):
        active._obj.value = device.value in contexts

    driver = SimpleNamespace(
        cuDeviceGetCount=count, cuDeviceGet=get, cuDevicePrimaryCtxGetState=state
    )
    load = ctypes.CDLL
    return lambda name, *a, **k: driver if name == "libcuda.so.1" else load(name, *a, **k)


def start(*contexts):
    ctypes.CDLL = loader(started=True, contexts=contexts)
