"""Pools the CPUs and GPUs of a launcher's ranks into Ray nodes.

The ranks on a machine make one node, which the lowest of them runs. Ranks that are confined to
different GPUs, as by Slurm's device cgroups, cannot use each other's, and make a node each.
"""

import os
import socket
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from sweep.cluster import allocation
from sweep.config.settings import Settings
from sweep.errors import UsageError
from sweep.launch.detect import Rank
from sweep.launch.rendezvous import Message
from sweep.processes.cuda import CUDA_DEVICES, HIP_DEVICES

if TYPE_CHECKING:
    from sweep.cluster.embedded import Size

_GPU_VARIABLES = (CUDA_DEVICES, HIP_DEVICES)


def offer(rank: Rank) -> Message:
    """Describe what the launcher has given this process."""
    slurm_name = os.environ.get("SLURMD_NODENAME") if rank.launcher == "srun" else None
    return {
        "rank": rank.rank,
        "machine": slurm_name or socket.gethostname(),
        "cores": allocation.cores(),
        "gpus": {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ},
        "devices": allocation.gpu_devices(),
    }


def nodes(offers: list[Message], isolation: str) -> dict[int, Message]:
    """Group the offers into nodes, by the rank that runs each."""
    machines: dict[str, dict[tuple[str, ...], list[Message]]] = {}
    for one in offers:
        machines.setdefault(one["machine"], {}).setdefault(tuple(one["devices"]), []).append(one)
    if divided := [machine for machine, groups in machines.items() if len(groups) > 1]:
        problem = f"The ranks on {divided[0]} cannot reach each other's GPUs"
        fix = "Start one rank a machine:  srun --ntasks-per-node=1 --gpus-per-node=N ..."
        if isolation in ("node", "spread"):
            raise UsageError(f"{problem}, but isolation={isolation} takes whole machines.\n{fix}")
        print(f"{problem}, so a trial gets one rank's at most. {fix}", file=sys.stderr)
    found = {}
    for machine, groups in machines.items():
        everyone = [one for group in groups.values() for one in group]
        for group in groups.values():
            found[group[0]["rank"]] = {
                "name": f"{machine}:{group[0]['rank']}" if machine in divided else machine,
                "offers": group,
                "share": len(group) / len(everyone),
                "machine_cores": len(_cores(everyone)),
            }
    return found


def take_over(settings: Settings, node: Message) -> "Size":
    """Take over the cores and GPUs that the launcher bound to a node's ranks."""
    from sweep.cluster.embedded import local_size

    offers, share = node["offers"], node["share"]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, _cores(offers))
    env = dict(os.environ)
    for name in _GPU_VARIABLES:
        if lists := [one["gpus"][name] for one in offers if name in one["gpus"]]:
            ids = [gpu for listed in lists for gpu in allocation.gpu_ids(listed)]
            env[name] = ",".join(dict.fromkeys(ids))
    size = local_size(settings.cluster, env)
    # Slurm's counts are for the whole machine, and it need not bind a rank to its own cores.
    whole = min(node["machine_cores"], allocation.slurm_cpus(env) or node["machine_cores"])
    if settings.cluster.cpus == "auto":
        size = replace(size, cpus=max(1, min(size.cpus, int(whole * share))))
    return replace(size, memory=size.memory and int(size.memory * share))


def _cores(offers: list[Message]) -> set[int]:
    return {core for one in offers for core in one["cores"]}
