"""A played NVML, whose GPUs are files in a folder, so that every process sees the same ones.

    machine = Machine(tmp_path / "nvml", Gpu(), Gpu(used=70 * GIB))
    machine.install(monkeypatch)    # for this process and for those that it starts
    machine.change(0, lost=True)

A task calls `hold(GIB, utilisation=20)`. NVML then lists it on its first visible GPU until it ends.
`nvml/pynvml.py` is what other processes import in the place of the real library.
"""

import json
import os
import sys
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import SimpleNamespace

import psutil

GIB = 2**30
VARIABLE = "FAKE_NVML"
STAND_IN = Path(__file__).with_name("nvml")


@dataclass
class Gpu:
    name: str = "NVIDIA A100-SXM4-80GB"
    total: int = 80 * GIB
    used: int = 0  # by processes that NVML does not list, as in a container
    utilisation: int = 0  # likewise, in percent
    lost: bool = False  # it has fallen off the bus, and every query fails
    errors: int = 0  # uncorrectable ones, since the driver was loaded
    slices: list[int] = field(default_factory=list)  # under MIG, the memory of each
    uuid: str = ""


class Machine:
    """The GPUs are in NVML's order. The UUID of GPU 1 is `GPU-1`, and of its slice 0 `MIG-1-0`."""

    def __init__(self, folder, *gpus):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        for index, gpu in enumerate(gpus):
            _write(self.folder / f"gpu-{index}", asdict(replace(gpu, uuid=f"GPU-{index}")))

    def change(self, index, **values):
        path = self.folder / f"gpu-{index}"
        _write(path, {**json.loads(path.read_text()), **values})

    def variables(self, environment=os.environ):
        """What a process needs in its environment to see these GPUs."""
        paths = [str(STAND_IN), *filter(None, [environment.get("PYTHONPATH")])]
        return {VARIABLE: str(self.folder), "PYTHONPATH": os.pathsep.join(paths)}

    def install(self, monkeypatch):
        import pynvml

        for name, value in self.variables().items():
            monkeypatch.setenv(name, value)
        for name, function in functions().items():
            monkeypatch.setattr(pynvml, name, function)
        return self


def hold(memory, utilisation=0, *, gpu=None, pid=None):
    """Put a process on a GPU, which is an index or a UUID, in the place of what it held there."""
    gpu = str(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0] if gpu is None else gpu)
    uuid, pid = f"GPU-{gpu}" if gpu.isdigit() else gpu, pid or os.getpid()
    entry = {"pid": pid, "uuid": uuid, "memory": memory, "utilisation": utilisation}
    _write(_folder() / f"process-{pid}-{uuid}", entry)


def functions():
    return {name: value for name, value in globals().items() if name.startswith("nvml")}


@cache
def real_library():
    """The real `pynvml`, for its errors and constants."""
    if getattr(loaded := sys.modules.get("pynvml"), "NVMLError", None):
        return loaded
    spec = PathFinder.find_spec("pynvml", [p for p in sys.path if Path(p) != STAND_IN])
    module, before = module_from_spec(spec), sys.modules.get("pynvml")
    sys.modules["pynvml"] = module  # where it looks itself up as it loads
    spec.loader.exec_module(module)
    sys.modules["pynvml"] = before or module
    return module


def _write(path, value):
    (draft := path.with_name(f".{path.name}.{os.getpid()}")).write_text(json.dumps(value))
    draft.replace(path)


def _folder():
    return Path(os.environ[VARIABLE])


def _error(name):
    return real_library().NVMLError(getattr(real_library(), f"NVML_ERROR_{name}"))


def _gpu(handle):
    """A handle is a UUID. This gives the whole GPU, also for a slice."""
    gpu = Gpu(**json.loads((_folder() / f"gpu-{handle.split('-')[1]}").read_text()))
    if gpu.lost:
        raise _error("GPU_IS_LOST")
    return gpu


def _processes(handle):
    _gpu(handle)
    entries = [json.loads(path.read_text()) for path in _folder().glob(f"process-*-{handle}")]
    return [entry for entry in entries if _is_alive(entry["pid"])]


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def nvmlInit():
    if VARIABLE not in os.environ:
        raise _error("LIBRARY_NOT_FOUND")


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion():
    return "550.54.15"


def nvmlSystemGetCudaDriverVersion():
    return 12040


def nvmlDeviceGetCount():
    return len(list(_folder().glob("gpu-*")))


def nvmlDeviceGetHandleByIndex(index):
    if not 0 <= index < nvmlDeviceGetCount():
        raise _error("INVALID_ARGUMENT")
    return _gpu(f"GPU-{index}").uuid


def nvmlDeviceGetHandleByUUID(uuid):
    for index in range(nvmlDeviceGetCount()):
        if uuid == f"GPU-{index}":
            return _gpu(uuid).uuid
        if uuid.startswith(f"MIG-{index}-"):
            return nvmlDeviceGetMigDeviceHandleByIndex(f"GPU-{index}", int(uuid.split("-")[2]))
    raise _error("NOT_FOUND")


def nvmlDeviceGetUUID(handle):
    _gpu(handle)
    return handle


def nvmlDeviceGetIndex(handle):
    return int(handle.split("-")[1])


def nvmlDeviceGetName(handle):
    return _gpu(handle).name


def nvmlDeviceGetMigMode(handle):
    return [int(bool(_gpu(handle).slices))] * 2


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return 7 if _gpu(handle).slices else 0


def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
    if index >= len(_gpu(handle).slices):
        raise _error("NOT_FOUND")
    return f"MIG-{nvmlDeviceGetIndex(handle)}-{index}"


def nvmlDeviceGetMemoryInfo(handle):
    gpu, used = _gpu(handle), sum(entry["memory"] for entry in _processes(handle))
    if handle.startswith("MIG"):
        total = gpu.slices[int(handle.split("-")[2])]
    elif gpu.slices:
        raise _error("NO_PERMISSION")
    else:
        total, used = gpu.total, used + gpu.used
    return SimpleNamespace(total=total, used=used, free=total - used)


def nvmlDeviceGetTotalEccErrors(handle, kind, counter):
    return _gpu(handle).errors


def nvmlDeviceGetUtilizationRates(handle):
    if (gpu := _gpu(handle)).slices:
        raise _error("NOT_SUPPORTED")
    busy = gpu.utilisation + sum(entry["utilisation"] for entry in _processes(handle))
    return SimpleNamespace(gpu=min(100, busy), memory=0)


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=e["pid"], usedGpuMemory=e["memory"]) for e in _processes(handle)]


def nvmlDeviceGetComputeMode(handle):
    return real_library().NVML_COMPUTEMODE_DEFAULT
