"""Packs workers onto nodes, to find the slots."""

import math
from collections.abc import Sequence

from sweep.config.settings import Isolation, Resources
from sweep.placement.model import ACCELERATOR_LABEL, Node, Shape, Slot

UNIT = 10_000  # Ray counts resources in whole ten-thousandths


def required_labels(resources: Resources) -> dict[str, str]:
    accelerator = {ACCELERATOR_LABEL: resources.accelerator} if resources.accelerator else {}
    return {**resources.labels, **accelerator}


def eligible(nodes: Sequence[Node], resources: Resources) -> list[Node]:
    wanted = required_labels(resources).items()
    return [node for node in nodes if wanted <= node.labels.items()]


def capacity(node: Node, shape: Shape) -> int:
    """Count how many workers of this shape the node holds at once."""
    limits = [_times(node.cpus, shape.cpus)]
    if shape.gpus >= 1:
        limits.append(_times(node.gpus, shape.gpus))
    elif shape.gpus:
        limits.append(int(node.gpus) * _times(1, shape.gpus))  # a fraction never spans two GPUs
    if shape.memory:
        limits.append(int(node.memory // shape.memory))
    return min(limits)


def pack(
    nodes: Sequence[Node], shape: Shape, isolation: Isolation
) -> tuple[list[Slot], list[Slot]]:
    """List the slots on live nodes, and those that the other nodes would add."""
    live = [node for node in nodes if node.live]
    future = [node for node in nodes if not node.live]
    if isolation != "spread":
        return _within(live, shape, isolation), _within(future, shape, isolation)
    slots = _across(live, shape)
    taken = {node for slot in slots for node in slot.nodes}
    return slots, _across([node for node in live if node.id not in taken] + future, shape)


def _within(nodes: list[Node], shape: Shape, isolation: Isolation) -> list[Slot]:
    """List slots on single nodes, taking nodes in turn so that none is crowded."""
    most = 1 if isolation == "node" else math.inf
    turns = [
        (turn, index)
        for index, node in enumerate(nodes)
        for turn in range(int(min(capacity(node, shape) // shape.workers, most)))
    ]
    slots = [Slot((node.id,)) for node in nodes]
    return [slots[index] for _, index in sorted(turns)]


def _across(nodes: list[Node], shape: Shape) -> list[Slot]:
    """List slots across nodes, each on as few as divide its workers evenly, and two at least."""
    room = {node.id: capacity(node, shape) for node in nodes}
    slots = []
    for span in range(2, min(shape.workers, len(nodes)) + 1):
        if shape.workers % span:
            continue
        able = [node for node, holds in room.items() if holds >= shape.workers // span]
        for start in range(0, len(able) - span + 1, span):
            slots.append(Slot(tuple(able[start : start + span])))
            for node in slots[-1].nodes:
                del room[node]
    return slots


def _times(whole: float, part: float) -> int:
    return round(whole * UNIT) // max(round(part * UNIT), 1)
