"""The CPUs, GPUs and memory that this process may use."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path


def expand_counts(text: str) -> list[int]:
    """Expand Slurm's per-node counts: `2(x3),1` is 2, 2, 2, 1."""
    counts = []
    for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts += [int(count)] * int(times or 1)
    return counts


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cpus(env: Mapping[str, str] = os.environ) -> int:
    limits = [len(cores()), cgroup_cpus(), slurm_cpus(env)]
    return max(1, int(min(limit for limit in limits if limit)))


def slurm_cpus(env: Mapping[str, str]) -> int | None:
    if here := expand_counts(env.get("SLURM_CPUS_ON_NODE", "")):
        return here[0]
    counts = expand_counts(env.get("SLURM_JOB_CPUS_PER_NODE", ""))
    index = env.get("SLURM_NODEID", "")
    if index.isdigit() and int(index) < len(counts):
        return counts[int(index)]
    return min(counts, default=None)


def slurm_memory(env: Mapping[str, str] = os.environ) -> int | None:
    """Read the job's memory in bytes. Slurm writes megabytes, and 0 for all that the node has."""
    per_node, per_cpu = env.get("SLURM_MEM_PER_NODE", ""), env.get("SLURM_MEM_PER_CPU", "")
    if per_node.isdigit():
        return int(per_node) * 2**20 or None
    if per_cpu.isdigit():
        return int(per_cpu) * (slurm_cpus(env) or 1) * 2**20 or None
    return None


def cgroup_cpus(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float | None:
    """Find the tightest CPU quota on this process's control group or on any above it."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for folder in (root / controllers / part for part in (path, *path.parents)):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            words = " ".join(_read(folder / name) for name in files).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def listed_gpus(variable: str, env: Mapping[str, str] = os.environ) -> list[str] | None:
    """List the GPU ids that the launcher granted; None where it set no limit."""
    for name in (variable, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):
        if name in env:
            return gpu_ids(env[name])
    return None


def gpu_ids(text: str) -> list[str]:
    """Read a list of GPUs as CUDA does: up to the first entry that is no device."""
    parts = (part.strip() for part in text.split(","))
    return list(takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, parts))


def gpu_devices(dev: Path = Path("/dev")) -> list[str]:
    """List the GPUs' device files that this process may open. `access` obeys device cgroups."""
    files = [*dev.glob("nvidia[0-9]*"), *dev.glob("nvidia-caps/*"), *dev.glob("dri/renderD*")]
    return sorted(file.name for file in files if os.access(file, os.R_OK))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
