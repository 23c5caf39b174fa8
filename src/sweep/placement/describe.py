"""Describes a plan in words: which trials fit where, and what stays idle."""

from collections import Counter
from collections.abc import Callable

from sweep.placement.model import Node, Plan
from sweep.placement.sharing import FEWEST_MEASURED
from sweep.placement.wording import (
    MOST_ROWS,
    amount,
    count,
    describe_shape,
    listing,
    node_table,
    size,
)

PROMISES = {
    "node": "each trial has one node to itself",
    "gpu": "each trial stays on one node, and what it reserves is its own",
    "shared": "trials share GPUs, each with a cap on its GPU memory",
    "spread": "each trial spans nodes evenly and has them to itself",
}


def describe_plan(plan: Plan, logical_gpus: bool = False, measuring: bool = False) -> str:
    lines = _several_sizes(plan) if len(plan.sizes) > 1 else _one_size(plan)
    if measuring:
        lines.append(
            f"The first {FEWEST_MEASURED} trials are measured on a GPU each. Then as many share one"
            " as fit and pay."
        )
    if plan.mode == "torch_trainer":
        lines.append(
            "A trial's helpers (its supervisor, and Ray Train's controller and actors) reserve"
            " 0 CPUs and 0 GPUs, so they cannot starve its workers."
        )
    if logical_gpus and any(each.shape.gpus for each in (plan, *plan.sizes.values())):
        lines.append("The GPUs are logical: their assignment is real, and training is on the CPU.")
    return "\n".join(lines)


def _several_sizes(plan: Plan) -> list[str]:
    sizes = [
        f"  {values}: {describe_shape(each.shape)}, {each.concurrency} at once"
        for values, each in plan.sizes.items()
    ]
    if hidden := len(sizes[MOST_ROWS:]):
        sizes[MOST_ROWS:] = [f"  and {count(hidden, 'more size')}"]
    return [
        f"Up to {count(plan.concurrency, 'trial')} at once, each sized by its point"
        f" (mode={plan.mode}):",
        *sizes,
        f"isolation={plan.isolation}: {PROMISES[plan.isolation]}.",
        *node_table(plan.nodes, {}),
    ]


def _one_size(plan: Plan) -> list[str]:
    shape, slots = plan.shape, plan.slots + plan.future_slots
    workers: Counter[str] = Counter()
    for slot in slots[: plan.concurrency]:
        workers.update(dict.fromkeys(slot.nodes, shape.workers // len(slot.nodes)))

    def idle_cpus(node: Node) -> float:
        return max(node.cpus - workers[node.id] * shape.cpus, 0)

    def idle_gpus(node: Node) -> float:
        return max(node.gpus - workers[node.id] * shape.gpus, 0)

    columns: dict[str, Callable[[Node], str]] = {}
    if shape.memory:
        columns["memory"] = lambda node: size(node.memory)
    if plan.isolation == "spread":
        columns["workers"] = lambda node: str(workers[node.id])
    else:
        columns["trials"] = lambda node: str(workers[node.id] // shape.workers)
    columns["idle CPUs"] = lambda node: amount(idle_cpus(node))
    if any(node.gpus for node in plan.nodes):
        columns["idle GPUs"] = lambda node: amount(idle_gpus(node))

    lines = [
        f"{count(plan.concurrency, 'trial')} at once, each with {describe_shape(shape)}"
        f" (mode={plan.mode}).",
        f"isolation={plan.isolation}: {PROMISES[plan.isolation]}.",
        *node_table(plan.nodes, columns),
    ]
    live = [node for node in plan.nodes if node.live]
    totals = {"GPU": sum(map(idle_gpus, live)), "CPU": sum(map(idle_cpus, live))}
    if idle := [count(total, noun) for noun, total in totals.items() if total >= 0.05]:
        lines.append(f"Idle: {listing(idle)}.")
    if len(slots) > plan.concurrency:
        lines.append(f"There is room for {len(slots)}; sweep.concurrency or sweep.trials is lower.")
    if (awaited := plan.concurrency - len(plan.slots)) > 0:
        lines.append(f"The autoscaler has yet to add the nodes for {count(awaited, 'trial')}.")
    return lines
