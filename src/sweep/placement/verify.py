"""Checks that workers really are where the policy promised."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from sweep.placement.model import Plan, Shape
from sweep.placement.packing import UNIT
from sweep.placement.wording import listing
from sweep.text import count


class Placed(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def node(self) -> str: ...
    @property
    def gpus(self) -> Sequence[str]:
        """The GPUs assigned to this worker, not all that it can see."""


def violation(
    plan: Plan, shape: Shape, workers: Sequence[Placed], others: Iterable[tuple[Shape, Placed]]
) -> str | None:
    """Say what a starting attempt breaks, given the workers of the other running trials."""
    policy = f"isolation={plan.isolation}"
    names = {node.id: node.name for node in plan.nodes}
    ranks = sorted(worker.rank for worker in workers)
    if ranks != list(range(shape.workers)):
        return f"The trial should have {count(shape.workers, 'worker')}, but has the ranks {ranks}."
    needed = max(int(shape.gpus), 1) if shape.gpus else 0
    for worker in workers:
        if worker.node not in names:
            return f"Rank {worker.rank} is on node {worker.node}, which is not in the plan."
        if len(worker.gpus) != needed:
            return (
                f"Rank {worker.rank} on {names[worker.node]} should have {count(needed, 'GPU')},"
                f" but has {len(worker.gpus)}."
            )

    on_node = Counter(worker.node for worker in workers)
    layout = listing([f"{number} on {names[node]}" for node, number in on_node.items()])
    if plan.isolation != "spread" and len(on_node) > 1:
        return f"{policy} keeps a trial's workers on one node, but it has {layout}."
    if plan.isolation == "spread" and (len(on_node) < 2 or len(set(on_node.values())) > 1):
        return f"{policy} splits a trial's workers evenly over nodes, but it has {layout}."

    neighbours = [(size, other) for size, other in others if other.node in on_node]
    if neighbours and plan.isolation in ("node", "spread"):
        return (
            f"{policy} gives a trial its nodes to itself, but another runs on"
            f" {names[neighbours[0][1].node]}."
        )
    everyone = [*((shape, worker) for worker in workers), *neighbours]
    for node, gpu in ((worker.node, gpu) for worker in workers for gpu in worker.gpus):
        shares = [min(s.gpus, 1) for s, each in everyone if each.node == node and gpu in each.gpus]
        if sum(int(share * UNIT + 1e-6) for share in shares) > UNIT:
            return (
                f"{policy} gives out no GPU more than once, but GPU {gpu} of {names[node]} has"
                f" {len(shares)} workers, which were given {count(sum(shares), 'GPU')}."
            )
    return None
