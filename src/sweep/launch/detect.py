"""Recognises the launcher that started this process once per rank."""

import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from sweep.cluster.allocation import expand_counts
from sweep.errors import UsageError

_MPI_PARENTS = {"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted"}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps


@dataclass(frozen=True)
class Rank:
    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int
    run: str  # the same in all ranks of one start
    hosts: str = ""  # Slurm's list of nodes

    def name(self, rank: int) -> str:
        """Name a rank of this launch, with its node where that is known."""
        names = expand_hosts(self.hosts) if self.hosts else []
        return f"rank {rank} on {names[rank]}" if len(names) == self.size else f"rank {rank}"


def expand_hosts(hosts: str) -> list[str]:
    """Expand `gpu[1-2]` to gpu1 and gpu2 by asking Slurm. Empty if it cannot be asked."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["scontrol", "show", "hostnames", hosts]
        return subprocess.check_output(command, text=True, timeout=10).split()
    return []


def detect(env: Mapping[str, str], ancestors: Iterable[str] | None = None) -> Rank | None:
    """Find this process's rank, or None if no launcher started it.

    Launchers nest, and variables outlive the launcher that set them. Where several have left
    theirs, the nearest ancestor process says which one is real.
    """
    for name in _ancestors() if ancestors is None else ancestors:
        if name.startswith("slurmstepd"):
            # torchrun's process name is Python's, so it cannot be found among the ancestors.
            return _torchrun(env) or _slurm(env)
        if name in _MPI_PARENTS:
            return _torchrun(env) or _mpi(env)
    return _torchrun(env) or _slurm(env) or _mpi(env)


def _torchrun(env: Mapping[str, str]) -> Rank | None:
    if "TORCHELASTIC_RUN_ID" not in env or "RANK" not in env:
        return None
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    run = _join(env, "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")
    rank, size, local_rank, local_size = (_number(env, name) for name in names)
    return Rank("torchrun", rank, size, local_rank, local_size, run)


def _mpi(env: Mapping[str, str]) -> Rank | None:
    run = _join(env, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
    if "OMPI_COMM_WORLD_RANK" not in env or not run:
        return None
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    rank, size, local_rank, local_size = (_number(env, f"OMPI_COMM_WORLD_{n}") for n in names)
    return Rank("mpirun", rank, size, local_rank, local_size, run)


def _slurm(env: Mapping[str, str]) -> Rank | None:
    # An sbatch or salloc shell has the job's counts, and even a rank, but runs only once.
    step = env.get("SLURM_STEP_ID", env.get("SLURM_STEPID", ""))
    if not step.isdigit() or int(step) >= _FIRST_SPECIAL_STEP:
        return None
    if "SLURM_PROCID" not in env or "SLURM_PTY_PORT" in env:
        return None
    counts = expand_counts(
        env.get("SLURM_STEP_TASKS_PER_NODE") or env.get("SLURM_TASKS_PER_NODE", "")
    )
    size = _number(env, "SLURM_STEP_NUM_TASKS", _number(env, "SLURM_NTASKS", sum(counts)))
    node = _number(env, "SLURM_NODEID", 0)
    return Rank(
        "srun",
        _number(env, "SLURM_PROCID"),
        size,
        _number(env, "SLURM_LOCALID", 0),
        counts[node] if node < len(counts) else 1,
        f"{_join(env, 'SLURM_JOB_ID', 'SLURM_RESTART_COUNT')}.{step}",
        env.get("SLURM_STEP_NODELIST", ""),
    )


def _number(env: Mapping[str, str], name: str, default: int | None = None) -> int:
    if env.get(name, "").isdigit():
        return int(env[name])
    if default is not None:
        return default
    raise UsageError(
        f"A launcher's variables are set, but {name} is {env.get(name, 'missing')!r}, not a "
        "number.\nIf they are left over from another program:  launch.detect=false"
    )


def _join(env: Mapping[str, str], *names: str) -> str:
    return "-".join(env[name] for name in names if name in env)


def _ancestors() -> list[str]:
    names = []
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            names.append(parent.name())
    return names
