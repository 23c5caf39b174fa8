"""Resolves each `auto` of a request on a given cluster."""

import math
from bisect import bisect_left
from dataclasses import replace

from sweep.config.settings import Settings
from sweep.placement.model import Node, Shape
from sweep.placement.packing import UNIT, capacity, pack

# The least that `auto` gives a worker. One with a GPU gets by on little: no GPU idles for a CPU.
LEAST_CPUS_WITH_GPU = 0.01
LEAST_CPUS_ALONE = 0.5
MOST_TRIALS_ON_A_GPU = 8


def resolve(nodes: list[Node], settings: Settings, sharers: int = 0, mixed: bool = False) -> Shape:
    """Work out the shape of this sweep's trials.

    It fits if any choice for the `auto` values does. `sharers` is the number of trials for which a
    GPU was measured to have room. `mixed` leaves the CPUs that trials of other sizes need.
    """
    asked = settings.resources
    gpus = _gpus(nodes, settings, sharers) if asked.gpus == "auto" else asked.gpus
    least = LEAST_CPUS_WITH_GPU if gpus else LEAST_CPUS_ALONE
    shape = Shape(1, least if asked.cpus == "auto" else asked.cpus, gpus, asked.memory or 0)
    workers = _workers(nodes, shape, settings) if asked.workers == "auto" else asked.workers
    shape = replace(shape, workers=workers)
    if asked.cpus != "auto":
        return shape
    return replace(shape, cpus=_cpus(nodes, shape, settings, mixed))


def _gpus(nodes: list[Node], settings: Settings, sharers: int) -> float:
    usable = [node for node in nodes if node.cpus and node.gpus >= 1]
    total = sum(int(node.gpus) for node in usable)
    if not total or settings.isolation != "shared":
        return min(total, 1)
    options, cpus = settings.sweep, settings.resources.cpus
    wanted = None if options.concurrency == "auto" else math.ceil(options.concurrency / total)
    if sharers:
        # Ray fills one GPU before the next, so a share that is too small leaves GPUs idle.
        fed = max(node.cpus / node.gpus for node in usable) / (1 if cpus == "auto" else cpus)
        needed = math.ceil(options.trials * options.runs / total)
        wanted = min(sharers, wanted or sharers, needed, max(int(fed), 1))
    return UNIT // min(wanted or 2, MOST_TRIALS_ON_A_GPU) / UNIT


def _workers(nodes: list[Node], worker: Shape, settings: Settings) -> int:
    if settings.mode == "single" or settings.isolation == "shared" or 0 < worker.gpus < 1:
        return 1
    room = sorted((capacity(node, worker) for node in nodes), reverse=True)
    if settings.isolation != "spread":
        most = max([1, *room])
        return most if worker.gpus else min(most, 2)
    if not worker.gpus:
        return 2
    return max([2, *(span * each for span, each in enumerate(room, 1) if span > 1)])


def _cpus(nodes: list[Node], shape: Shape, settings: Settings, mixed: bool) -> float:
    slots, future = pack(nodes, shape, settings.isolation)
    each = {n: shape.workers // len(slot.nodes) for slot in slots + future for n in slot.nodes}
    used = [node for node in nodes if node.id in each]
    if not used:
        return 1 if any(node.cpus >= shape.workers for node in nodes) else shape.cpus
    if settings.isolation in ("node", "spread"):
        return _round_down(min(node.cpus / each[node.id] for node in used))
    if shape.gpus and mixed:
        each_gpu = min(node.cpus / node.gpus for node in used)
        return max(_round_down(each_gpu * shape.gpus), LEAST_CPUS_WITH_GPU)
    if shape.gpus:
        by_gpus = replace(shape, memory=0)
        return _round_down(min(node.cpus / capacity(node, by_gpus) for node in used))

    most = max(node.cpus for node in used) / shape.workers
    wanted = settings.sweep.concurrency
    if most < 1 or wanted == "auto" or mixed:
        return _round_down(min(most, 1))

    def too_many(cpus: int) -> bool:
        larger = replace(shape, cpus=cpus)
        return sum(capacity(node, larger) // shape.workers for node in used) < wanted

    return max(bisect_left(range(1, int(most) + 1), True, key=too_many), 1)


def _round_down(cpus: float) -> float:
    return int(cpus) if cpus >= 1 else int(cpus * 100 + 1e-9) / 100
