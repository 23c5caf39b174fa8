"""Translates a slot request into a Ray placement group."""

from ray.tune import PlacementGroupFactory

from sweep.engine.dispatch import SlotRequest
from sweep.placement.model import Shape
from sweep.placement.packing import UNIT

_NODE_ID = "ray.io/node-id"


def worker_bundle(shape: Shape) -> dict[str, float]:
    asked = {"CPU": shape.cpus, "GPU": shape.gpus, "memory": shape.memory}
    return {name: _rounded(amount) for name, amount in asked.items() if amount}


def placement_group(request: SlotRequest) -> PlacementGroupFactory:
    """Give each worker a bundle, and reserve the other CPUs of any node that is taken whole.

    That shuts out every other trial, as each needs some CPUs.
    """
    worker, workers = worker_bundle(request.shape), request.shape.workers
    elsewhere = {_NODE_ID: f"!in({','.join(request.excluded)})"} if request.excluded else {}
    where = {_NODE_ID: request.node} if request.node else request.labels | elsewhere
    placed = [] if request.nodes else [(worker, where)] * workers
    remainders = []
    for node in request.nodes:
        each = workers // len(request.nodes)
        selector = {_NODE_ID: node.id} if node.live else where
        placed += [(worker, selector)] * each
        if (rest := _rounded(node.cpus - each * worker["CPU"])) > 0:
            remainders.append(({"CPU": rest}, selector))
    bundles, selectors = map(list, zip(*placed, *remainders, strict=True))
    # In `single` mode the supervisor holds the bundle; Train's workers take theirs themselves.
    head: list[dict[str, float]] = [] if request.mode == "single" else [{}]
    return PlacementGroupFactory(
        [*head, *bundles],
        strategy="PACK" if len(request.nodes) > 1 else "STRICT_PACK",
        bundle_label_selector=selectors if any(selectors) else None,
    )


def _rounded(amount: float) -> float:
    return int(amount * UNIT + 1e-6) / UNIT
