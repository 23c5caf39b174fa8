"""Turns a plan's slots into placement groups."""

from dataclasses import dataclass

from ray.tune import PlacementGroupFactory

from sweep.config.settings import Resources
from sweep.placement.model import Plan, Slot
from sweep.placement.packing import UNIT, required_labels

_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Ticket:
    """A request for one slot. It gets its trial only once it has the slot, so that the searcher
    knows as much as it can, and no trial is stuck behind a busy node."""

    mode: str
    worker: dict[str, float]
    bundles: list[dict[str, float]]
    selectors: list[dict[str, str]]
    spans_nodes: bool
    libraries: tuple[str, ...]

    def placement_group(self) -> PlacementGroupFactory:
        # In `single` mode the supervisor holds the bundle; Train's workers take theirs themselves.
        head: list[dict[str, float]] = [] if self.mode == "single" else [{}]
        return PlacementGroupFactory(
            [*head, *self.bundles],
            strategy="PACK" if self.spans_nodes else "STRICT_PACK",
            bundle_label_selector=self.selectors if any(self.selectors) else None,
        )


def owns_nodes(plan: Plan) -> bool:
    return plan.isolation in ("node", "spread")


def make_ticket(
    plan: Plan, slot: Slot | None, resources: Resources, libraries: tuple[str, ...]
) -> Ticket:
    """Without a slot, Ray chooses the node. With one, the ticket takes all CPUs of its nodes,
    which shuts out every other trial, as each needs some."""
    shape = plan.shape
    asked = {"CPU": shape.cpus, "GPU": shape.gpus, "memory": shape.memory or 0}
    worker = {name: _rounded(amount) for name, amount in asked.items() if amount}
    labels = required_labels(resources)
    if slot is None:
        placed = [(worker, labels)] * shape.workers
    else:
        placed, remainders = [], []
        each = shape.workers // len(slot.nodes)
        live = ",".join(node.id for node in plan.nodes if node.live)
        for node in (node for node in plan.nodes if node.id in slot.nodes):
            elsewhere = labels | ({_NODE_ID: f"!in({live})"} if live else {})
            selector = {_NODE_ID: node.id} if node.live else elsewhere
            placed += [(worker, selector)] * each
            if (rest := _rounded(node.cpus - each * worker["CPU"])) > 0:
                remainders.append(({"CPU": rest}, selector))
        placed += remainders
    return Ticket(
        mode=plan.mode,
        worker=worker,
        bundles=[bundle for bundle, _ in placed],
        selectors=[selector for _, selector in placed],
        spans_nodes=slot is not None and len(slot.nodes) > 1,
        libraries=libraries,
    )


def _rounded(amount: float) -> float:
    return int(amount * UNIT + 1e-6) / UNIT
