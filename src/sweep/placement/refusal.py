"""Explains why a request cannot run, and offers changes that were tried and fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from sweep.config.settings import Settings
from sweep.placement.model import ACCELERATOR_LABEL, Node, Plan, Refusal, Shape
from sweep.placement.packing import capacity, eligible, required_labels
from sweep.placement.policy import Change, conflict
from sweep.placement.sizing import resolve
from sweep.placement.wording import (
    amount,
    count,
    describe_shape,
    fix_lines,
    listing,
    node_table,
    size,
)

MOST_FIXES = 3
PLAINEST: Change = {
    "isolation": "gpu",
    "resources.workers": 1,
    "resources.cpus": "auto",
    "resources.gpus": "auto",
    "resources.memory": None,
    "resources.accelerator": None,
    "~resources.labels": None,
}
Fit = Callable[[Sequence[Node], Settings], Plan | None]


def refuse(nodes: Sequence[Node], settings: Settings, shape: Shape, fit: Fit) -> Refusal:
    if not any(node.cpus for node in nodes):
        lines = ["The cluster has no node with CPUs for trials.", *node_table(nodes, {})]
        return Refusal("\n".join([*lines, "Add a node:  ray start --address=HEAD:PORT"]))
    clash = conflict(settings)
    problem = clash.problem if clash else _shortage(nodes, settings, shape)
    columns: dict[str, Callable[[Node], str]] = {}
    if shape.memory:
        columns["memory"] = lambda node: size(node.memory)
    for label in required_labels(settings.resources):
        columns["accelerator" if label == ACCELERATOR_LABEL else label] = _label_of(label)
    starts = list(clash.fixes.values()) if clash else [{}]
    fixes = _fixes(nodes, settings, shape, starts, fit)
    if settings.cluster.address is None and len(nodes) == 1 and not nodes[0].gpus and not clash:
        gpus = max(int(shape.gpus * shape.workers), 1)
        if fit([replace(nodes[0], gpus=gpus)], settings):
            fixes.append(("Rehearse on logical GPUs, training on the CPU", {"cluster.gpus": gpus}))
    return Refusal("\n".join([problem, *node_table(nodes, columns), *fix_lines(fixes)]))


def _label_of(label: str) -> Callable[[Node], str]:
    return lambda node: node.labels.get(label, "-")


def _shortage(everywhere: Sequence[Node], settings: Settings, shape: Shape) -> str:
    asked = settings.resources
    nodes = eligible(everywhere, asked)
    if not nodes:
        wanted = [f"resources.accelerator={asked.accelerator}"] if asked.accelerator else []
        wanted += [f"the label {key}={value}" for key, value in asked.labels.items()]
        return f"A trial needs a node with {listing(wanted)}, but there is none."
    node = "node" if len(nodes) == len(everywhere) else "matching node"
    spread = settings.isolation == "spread"
    together = 1 if spread else shape.workers
    needs: list[tuple[str, float, Callable[[float], str], Callable[[float], str]]] = [
        ("gpus", shape.gpus, lambda n: count(n, "GPU"), amount),
        ("cpus", shape.cpus, lambda n: count(n, "CPU"), amount),
        ("memory", shape.memory, lambda n: f"{size(n)} of memory", size),
    ]
    for key, each, named, plain in needs:
        most = max(getattr(candidate, key) for candidate in nodes)
        if each * together > most:
            causes = [f"resources.workers={shape.workers}"] if together > 1 else []
            if getattr(asked, key) != "auto":
                causes.append(f"resources.{key}={plain(each).replace(' ', '')}")
            causes.append(f"isolation={settings.isolation}")
            there = f"the largest {node} has {plain(most)}" if most else f"no {node} has any"
            return (
                f"A {'worker' if spread else 'trial'} needs {named(each * together)} on one node"
                f" ({', '.join(causes)}), but {there}."
            )
    if not spread:
        return (
            f"A trial needs {describe_shape(shape)} on one node (isolation={settings.isolation}),"
            f" but no {node} has all of that."
        )
    room = [holds for candidate in nodes if (holds := capacity(candidate, shape))]
    if len(room) < 2:
        there = f"{'only one' if room else 'no'} {node} can hold a worker"
    elif sum(room) < shape.workers:
        there = f"the {node}s hold {sum(room)} in all"
    else:
        there = f"no even split fits the {len(room)} {node}s that can hold a worker"
    return (
        f"A trial needs {count(shape.workers, 'worker')} split evenly over two or more nodes"
        f" (resources.workers={shape.workers}, isolation=spread), but {there}."
    )


def _fixes(
    nodes: Sequence[Node], settings: Settings, shape: Shape, starts: list[Change], fit: Fit
) -> list[tuple[str, Change]]:
    """Find the smallest sets of overrides with which the planner does find a slot."""
    found: dict[str, Change] = {}
    for start in starts:
        begun = changed(settings, start)
        sized = resolve(eligible(nodes, begun.resources), begun) if start else shape
        steps = _steps(nodes, begun, sized, fit)
        for number in range(len(steps) + 1):
            changes = [
                {key: value for step in (start, *chosen) for key, value in step.items()}
                for chosen in combinations(steps, number)
            ]
            plans = [(fit(nodes, changed(settings, change)), change) for change in changes]
            fitting = [(plan, change) for plan, change in plans if plan]
            for plan, change in fitting:
                found.setdefault(_effect(plan), _needed(settings, change))
            if fitting:
                break
    if not found and (plainest := fit(nodes, changed(settings, PLAINEST))):
        return [(_effect(plainest), _needed(settings, PLAINEST))]
    return list(found.items())[:MOST_FIXES]


def _needed(settings: Settings, change: Change) -> Change:
    return {k: v for k, v in change.items() if changed(settings, {k: v}) != settings}


def _steps(nodes: Sequence[Node], settings: Settings, shape: Shape, fit: Fit) -> list[Change]:
    """List single changes that ask for less."""
    asked, isolation = settings.resources, settings.isolation
    usable = [node for node in nodes if node.cpus]
    matching = eligible(usable, asked) or usable
    steps: list[Change] = []
    if shape.workers > 1:
        largest = fit(nodes, changed(settings, {"resources.workers": "auto"}))
        most = largest.shape.workers if largest else 1
        if isolation != "spread":
            most = max(1, *(capacity(node, shape) for node in matching))
        if most != shape.workers:
            steps.append({"resources.workers": most})
    if isolation == "spread":
        steps.append({"isolation": "node"})
    elif shape.workers > 1:
        steps.append({"isolation": "spread"})
    if shape.gpus:
        most = int(max(node.gpus for node in matching))
        gpus = min(most, max(most // shape.workers, 1))
        if gpus < shape.gpus:
            unshared = {"isolation": "gpu"} if isolation == "shared" and not gpus else {}
            steps.append({"resources.gpus": gpus, **unshared})
    if asked.cpus != "auto":
        steps.append({"resources.cpus": "auto"})
    if asked.memory:
        steps.append({"resources.memory": None})
    if asked.accelerator:
        steps.append({"resources.accelerator": None})
    if asked.labels:
        steps.append({"~resources.labels": None})
    return steps


def changed(settings: Settings, change: Change) -> Settings:
    top: dict[str, Any] = {}
    resources: dict[str, Any] = {}
    for key, value in change.items():
        if key == "~resources.labels":
            resources["labels"] = {}
        elif key.startswith("resources."):
            resources[key.removeprefix("resources.")] = value
        else:
            top[key] = value
    return replace(settings, resources=replace(settings.resources, **resources), **top)


def _effect(plan: Plan) -> str:
    trials = "one trial" if plan.concurrency == 1 else f"{plan.concurrency} trials at once"
    span = len((plan.slots or plan.future_slots)[0].nodes)
    across = f" across {span} nodes" if span > 1 else ""
    each = "" if plan.concurrency == 1 else ", each"
    return f"Run {trials}{each}{across} with {describe_shape(plan.shape)}"
