"""Sets a rank's environment variables, threads, seed and device."""

import gc
import os
import random
import re
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

from sweep.errors import UsageError
from sweep.processes.cuda import CUDA_DEVICES, HIP_DEVICES
from sweep.trial import blind_torch
from sweep.trial.messages import Assignment, RankLocation
from sweep.trial.network import choose_interface

TORCH_COMPILER = "torch._dynamo"  # every optimizer imports it on first use
# Slow to import, so a fork server holds them, up to the first that starts CUDA.
_LIBRARIES = (
    "numpy",
    "pandas",
    "scipy",
    "sklearn",
    "torch",
    TORCH_COMPILER,
    "torchmetrics",
    "torchvision",
    "pytorch_lightning",
    "lightning.pytorch",
    "transformers",
    "transformers.modeling_utils",
    "transformers.trainer",
    "accelerate",
    "peft",
    "ray.train",
)
# In source code. A library may read such a variable as it loads, so it must not be preloaded.
SETS_VARIABLES = re.compile(
    r"environ\[[^]]*\]\s*=(?!=)|environ\.(setdefault|update)|putenv|dotenv|rootutils"
)
_CONTEXT = 2**29  # bytes, about what a CUDA context takes
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
_LAUNCHER_PREFIXES = ("OMPI_COMM_", "PMI_", "PMIX_", "MV2_COMM_", "TORCHELASTIC_", "JSM_NAMESPACE_")
_LAUNCHER_VARIABLES = {
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_NPROCS"),
    *("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NNODES"),
    *("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
}


def imported_libraries() -> tuple[str, ...]:
    return tuple(name for name in _LIBRARIES if name in sys.modules)


def libraries_for(modules: Iterable[str]) -> tuple[str, ...]:
    """List the heavy libraries that code which imports these dotted names is likely to load."""
    packages = {re.sub(r"(ray\.\w+|\w+).*", r"\1", name) for name in modules} - {"ray"}
    if not packages.isdisjoint(("pytorch_lightning", "lightning", "torchvision", "torchmetrics")):
        packages.add("torch")
    return tuple(name for name in _LIBRARIES if packages & {name, name.partition(".")[0]})


def import_libraries(names: Iterable[str]) -> None:
    gc.disable()  # imports leave little garbage, and the search for it is a sixth of their time
    for name in names:
        with suppress(Exception):  # the trial meets the same error, and reports it
            import_module(name)
    gc.freeze()  # or each fork's first collection would copy the whole heap
    gc.enable()


def thread_count(cpus: float) -> int:
    return max(1, int(cpus))


def clean_variables(cpus: float) -> None:
    """Drop the launcher's variables, and size the thread pools of loaded and later libraries."""
    for name in list(os.environ):
        if _is_launchers(name):
            del os.environ[name]
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(thread_count(cpus))))
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(thread_count(cpus))
    keep_cuda_forkable()


def keep_cuda_forkable() -> None:
    """Let `torch.cuda.is_available()` answer without starting CUDA, which would forbid a fork."""
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")


def adopt_variables(variables: Mapping[str, str]) -> None:
    """Take the driver's values, but for those that describe this rank."""
    for name, value in variables.items():
        if not _is_launchers(name) and name not in (CUDA_DEVICES, HIP_DEVICES, *_THREAD_VARIABLES):
            os.environ[name] = value


def _is_launchers(name: str) -> bool:
    return name in _LAUNCHER_VARIABLES or name.startswith(_LAUNCHER_PREFIXES)


def seed_generators(seed: int) -> None:
    """Seed Python now, and numpy and torch whenever they are imported."""
    random.seed(seed)
    register_post_import_hook(lambda numpy: numpy.random.seed(seed % 2**32), "numpy")
    register_post_import_hook(lambda torch: torch.manual_seed(seed), "torch")


def share_devices() -> None:
    """Let a rank see the GPUs of its node's other ranks, in the order of the local ranks.

    Train lists them for CUDA alone, and as text, where 10 comes before 2.
    """
    listed = os.environ.get(CUDA_DEVICES, "").split(",")
    _show_devices(sorted(listed, key=int) if all(map(str.isdigit, listed)) else listed)


def _show_devices(ids: list[str]) -> None:
    os.environ[CUDA_DEVICES] = ",".join(ids)
    if HIP_DEVICES in os.environ:  # which ROCm prefers
        os.environ[HIP_DEVICES] = os.environ[CUDA_DEVICES]


def claim_device(
    assignment: Assignment,
    location: RankLocation,
    warn: Callable[[str, str], None] = lambda kind, text: print(text, file=sys.stderr),
) -> str:
    """Name the rank's device. Once torch is imported, size its threads and make that GPU current.

    A task that never imports torch gets its GPU whether or not torch could use it.
    """

    def size_threads(torch: ModuleType) -> None:
        torch.set_num_threads(thread_count(assignment.cpus))
        with suppress(RuntimeError):  # settable only once in a process
            torch.set_num_interop_threads(thread_count(assignment.cpus))

    register_post_import_hook(size_threads, "torch")
    grouped = assignment.mode == "torch_trainer"
    if assignment.interface or grouped:
        choose_interface(assignment.interface, location.address)
    if not location.gpus:
        _show_devices([])
    if not location.gpus or assignment.logical_gpus:
        return "cpu"
    index = os.environ[CUDA_DEVICES].split(",").index(location.gpus[0])
    if not assignment.job.settings.sweep.command:  # a child may train, and a context takes memory
        use_gpu(assignment, index, warn)
    return f"cuda:{index}"


def use_gpu(assignment: Assignment, index: int, warn: Callable[[str, str], None]) -> None:
    """Make this GPU torch's current one, once the task starts CUDA."""
    visible, grouped = os.environ[CUDA_DEVICES].split(","), assignment.mode == "torch_trainer"

    def take_gpu(torch: ModuleType) -> None:
        _show_devices(visible)  # a script may have named a GPU of its own, which is another trial's
        if torch.cuda.is_available():
            return when_cuda_starts(torch, lambda: torch.cuda.set_device(index))
        text = (
            f"On {socket.gethostname()}: trials are given GPUs, "
            f"but torch {torch.__version__} sees none.\n{blind_torch.FIX}"
        )
        if grouped or not blind_torch.has_other_gpu_library():
            raise UsageError(text)
        warn("no_gpu", text)

    register_post_import_hook(take_gpu, "torch")
    cap_memory(assignment.gpus, index)


def when_cuda_starts(torch: ModuleType, action: Callable[[], None]) -> None:
    """Leave CUDA's start to the task, which may first set variables for it, or fork."""
    torch.cuda._lazy_call(action)


def cap_memory(gpus: float, index: int = 0) -> None:
    """Hold torch to the trial's share of its one GPU, if it has only a share.

    Its CUDA context is part of that share, and torch does not count it.
    """

    def cap(torch: ModuleType) -> None:
        def limit() -> None:
            context = _CONTEXT / torch.cuda.get_device_properties(index).total_memory
            torch.cuda.set_per_process_memory_fraction(max(gpus - context, gpus / 2), index)

        if torch.cuda.is_available():
            when_cuda_starts(torch, limit)

    if 0 < gpus < 1:
        register_post_import_hook(cap, "torch")
