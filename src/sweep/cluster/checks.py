"""Checks that each node can run the sweep, and names the node and the fix where it cannot."""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.cluster import code
from sweep.cluster.connection import Cluster
from sweep.cluster.node_probe import NodeProbe, identity, probe_local, probe_node
from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.placement.model import Node
from sweep.placement.wording import size
from sweep.record.folder import Folder
from sweep.record.location import open_folder
from sweep.record.task_file import NAME, is_large
from sweep.trial import blind_torch
from sweep.workdir.snapshot import Code

LOW_DISK = 2**30
_MOST_NAMES = 8


@dataclass(frozen=True)
class Finding:
    node: Node
    probe: NodeProbe | None  # None: the node gave no answer
    faults: list[str]
    warnings: list[str]


def preflight(
    job: Job,
    cluster: Cluster,
    nodes: Sequence[Node],
    frozen: Code,
    notice: Callable[[str], None],
    libraries: Collection[str] = ("torch",),
) -> None:
    """Run the quick checks, for a task that is known to import, and with it these `libraries`."""
    # Only a worker may ask torch about real GPUs: the question starts CUDA.
    wanted = job.settings.resources.gpus != 0 and any(node.gpus for node in nodes)
    local = cluster.embedded and (not wanted or cluster.logical_gpus)
    needs_torch = job.settings.mode == "torch_trainer" or (
        "torch" in libraries and not blind_torch.has_other_gpu_library()
    )
    findings = examine(job, nodes, frozen, thorough=False, local=local, needs_torch=needs_torch)
    for warning in by_message(findings, lambda finding: finding.warnings):
        notice(warning)
    raise_faults(findings)


def examine(
    job: Job,
    nodes: Sequence[Node],
    frozen: Code,
    *,
    thorough: bool,
    local: bool = False,
    needs_torch: bool = True,
) -> list[Finding]:
    """Ask all live nodes at once. With `local`, the one node is this very machine."""
    live = [node for node in nodes if node.live]
    folder = _existing_part(job.settings.sweep.dir)
    ours = probe_local(folder)
    answers = [ours] * len(live) if local else _ask(job, live, folder, frozen, thorough)
    real_gpus = any(isinstance(probe, NodeProbe) and probe.installed_gpus for probe in answers)

    def judge(node: Node, probe: NodeProbe | str) -> Finding:
        if isinstance(probe, str):
            # Ray lists a node that has died for some seconds more.
            if not any(entry["NodeID"] == node.id and entry["Alive"] for entry in ray.nodes()):
                return Finding(node, None, [], ["the node has left the cluster, and is not used."])
            return Finding(node, None, [probe], [])
        finding = Finding(node, probe, [*_faults(job, probe, ours)], [*_warnings(probe)])
        if real_gpus and job.settings.resources.gpus != 0 and probe.torch_gpus < node.gpus:
            (finding.faults if needs_torch else finding.warnings).append(
                f"Ray offers {node.gpus:g} GPUs, but torch sees {probe.torch_gpus}.\n"
                + blind_torch.FIX
            )
        return finding

    return [judge(node, probe) for node, probe in zip(live, answers, strict=True)]


def raise_faults(findings: Sequence[Finding]) -> None:
    if faults := by_message(findings, lambda finding: finding.faults):
        raise UsageError("\n".join(faults))


def by_message(findings: Sequence[Finding], pick: Callable[[Finding], list[str]]) -> list[str]:
    """List each message once, led by the nodes that it concerns."""
    names = defaultdict(list)
    for finding in findings:
        for message in pick(finding):
            names[message].append(finding.node.name)
    lines = []
    for message, nodes in names.items():
        more = f" and {len(nodes) - _MOST_NAMES} more" if len(nodes) > _MOST_NAMES else ""
        lines.append(f"On {', '.join(nodes[:_MOST_NAMES])}{more}: {message}")
    return lines


def _existing_part(location: str) -> Folder:
    """Find the sweep's folder or the nearest one above it, so that checking creates none."""
    folder = open_folder(location)
    if not folder.is_local:
        return folder
    if code.is_ray_copy(folder.location):
        raise UsageError(
            f"sweep.dir={folder} lies in the job's working folder, which Ray deletes.\n"
            "Use storage that lasts:  sweep.dir=/shared/sweeps/NAME  or  sweep.dir=s3://BUCKET/NAME"
        )
    path = Path(folder.location)
    return Folder(next(part for part in (path, *path.parents) if os.path.exists(part)))


# A worker that has imported the user's code is never used again.
_gather: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(probe_node)


def _ask(
    job: Job, nodes: list[Node], folder: Folder, frozen: Code, thorough: bool
) -> list[NodeProbe | str]:
    patience = job.settings.cluster.rendezvous_timeout
    job = replace(job, pickled=NAME) if is_large(job) else job
    marker = f".probe-{secrets.token_hex(8)}"
    folder.write_bytes(marker, b"")
    try:
        sent = ray.put(frozen)
        calls = [
            _gather.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n.id, False)).remote(
                job, folder, marker, sent, None if thorough else identity()
            )
            for n in nodes
        ]
        deadline = time.monotonic() + patience
        return [_answer(call, deadline, patience) for call in calls]
    finally:
        folder.remove(marker)


def _answer(call: ray.ObjectRef, deadline: float, patience: float) -> NodeProbe | str:
    try:
        return ray.get(call, timeout=max(deadline - time.monotonic(), 0))
    except ray.exceptions.GetTimeoutError:
        ray.cancel(call, force=True)
        return (
            f"no worker answered within {patience:g} s.\n  Open the ports between the nodes, "
            "or if imports are slow there, raise cluster.rendezvous_timeout."
        )
    except ray.exceptions.OutOfMemoryError:
        return "its memory is full before any trial has started.\n  End what fills it there."
    except ray.exceptions.RayError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
        return (
            f"a worker could not run: {cause}\n"
            "  Install sweep, and what the task imports, in the Python that started Ray there."
        )


def _faults(job: Job, probe: NodeProbe, ours: NodeProbe) -> Iterator[str]:
    for name, version in probe.versions.items():
        if version != ours.versions[name]:
            yield (
                f"{name} is {version}, but the driver has {ours.versions[name]}.\n"
                f"  Install {name} {ours.versions[name]} there, and restart that node's Ray."
            )
    if probe.task_error:
        shipped = " Ignored files and data are not sent to it." if probe.shipped else ""
        yield (
            f"the task does not import. {probe.task_error}\n"
            f"  Install what is missing there.{shipped}"
        )
    if probe.storage_error:
        yield (
            f"sweep.dir is not storage that it shares with the driver: {probe.storage_error}\n"
            "  Use a folder that every node mounts at the same path, or  sweep.dir=s3://BUCKET/NAME"
        )
    interface = job.settings.cluster.interface
    if interface and not set(interface.split(",")) <= set(probe.interfaces):
        yield (
            f"cluster.interface={interface}, but its interfaces are {', '.join(probe.interfaces)}."
            "\n  Name one that every node has, or impose none:  cluster.interface=null"
        )


def _warnings(probe: NodeProbe) -> Iterator[str]:
    for path, free in probe.free_disk.items():
        if free < LOW_DISK:
            yield f"only {size(free)} is free in {path}. Free some space for checkpoints."
