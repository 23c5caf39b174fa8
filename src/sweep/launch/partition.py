"""Reads from `sinfo` what machines a Slurm partition has."""

import re
import subprocess
from dataclasses import dataclass

_ROW = re.compile(r"^(\S+) (\d+) (\d+)\+? (\d+)\+? (.*)$", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(?:no_consume:)?(\d+)(?=$|[,(])")


@dataclass(frozen=True)
class Machine:
    count: int  # of the nodes that are like this
    cpus: int
    megabytes: int  # 1 where Slurm was told no size
    gpus: dict[str, int]  # by the site's name for their type, which may be empty


def machines(partition: str | None) -> list[Machine]:
    """List the kinds of node in these partitions, or in the default one. Without Slurm, none."""
    command = ["sinfo", "--noheader", "--exact", "--format=%P %D %c %m %G"]
    try:
        rows = subprocess.check_output(command, text=True, timeout=10, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return []
    return [
        Machine(
            int(nodes), int(cpus), int(size), {k: int(n) for k, n in _GPUS.findall(gres.strip())}
        )
        for name, nodes, cpus, size, gres in _ROW.findall(rows)
        if (name.rstrip("*") in partition.split(",") if partition else name.endswith("*"))
    ]


def gpu_type(machines: list[Machine], accelerator: str) -> str | None:
    """Find the site's name for Ray's accelerator type: of several, the one with the most GPUs."""
    words = "[^a-z0-9]?".join(re.findall("[a-z0-9]+", accelerator.lower()))
    named = re.compile(rf"(?<![a-z0-9]){words}(?![a-z0-9])", re.IGNORECASE)
    kinds = sorted({kind for machine in machines for kind in machine.gpus if named.search(kind)})
    whole = [kind for kind in kinds if not re.search(r"\dg\.\d+gb", kind)]  # and no MIG slice
    return max(
        whole or kinds,
        key=lambda kind: sum(each.count * each.gpus.get(kind, 0) for each in machines),
        default=None,
    )
