"""Sets a rank's environment variables, threads, seed and device."""

import os
import random
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

from sweep.trial.messages import Assignment, RankLocation
from sweep.trial.network import choose_interface

TORCH_COMPILER = "torch._dynamo"  # every optimizer imports it on first use
# Slow to import, and known to leave CUDA untouched, so a fork server may hold them.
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
    "ray.train",
)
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


def import_libraries(names: Iterable[str]) -> None:
    for name in names:
        with suppress(Exception):  # the trial meets the same error, and reports it
            import_module(name)


def thread_count(cpus: float) -> int:
    return max(1, int(cpus))


def clean_variables(cpus: float) -> None:
    """To be called before the libraries are imported, as they read these once."""
    for name in list(os.environ):
        if _is_launchers(name):
            del os.environ[name]
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(thread_count(cpus))))
    # Lets `torch.cuda.is_available()` answer without starting CUDA, which would forbid a fork.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")


def adopt_variables(variables: Mapping[str, str]) -> None:
    """Take the driver's values, but for those that describe this rank."""
    for name, value in variables.items():
        if not _is_launchers(name) and name not in ("CUDA_VISIBLE_DEVICES", *_THREAD_VARIABLES):
            os.environ[name] = value


def _is_launchers(name: str) -> bool:
    return name in _LAUNCHER_VARIABLES or name.startswith(_LAUNCHER_PREFIXES)


def seed_generators(seed: int) -> None:
    """Seed Python now, and numpy and torch whenever they are imported."""
    random.seed(seed)
    register_post_import_hook(lambda numpy: numpy.random.seed(seed % 2**32), "numpy")
    register_post_import_hook(lambda torch: torch.manual_seed(seed), "torch")


def claim_device(assignment: Assignment, location: RankLocation) -> str:
    """Size torch's threads, make the rank's GPU current, and name its device."""

    def size_threads(torch: ModuleType) -> None:
        torch.set_num_threads(thread_count(assignment.cpus))
        with suppress(RuntimeError):  # settable only once in a process
            torch.set_num_interop_threads(thread_count(assignment.cpus))

    register_post_import_hook(size_threads, "torch")
    if assignment.interface or assignment.mode == "torch_trainer":
        choose_interface(assignment.interface, location.address)
    if not location.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if not location.gpus or assignment.logical_gpus:
        return "cpu"

    import torch

    if not torch.cuda.is_available():  # a running cluster may declare logical GPUs too
        return "cpu"
    index = os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(location.gpus[0])
    torch.cuda.set_device(index)
    if assignment.gpus < 1:
        torch.cuda.set_per_process_memory_fraction(float(assignment.gpus), index)
    return f"cuda:{index}"
