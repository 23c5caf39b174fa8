"""The nodes that Ray's autoscaler could add: read from its cluster file, or else guessed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import Any

import psutil
import yaml

from sweep.config.settings import Settings
from sweep.placement.model import ACCELERATOR_LABEL, Node, Plan
from sweep.placement.packing import required_labels
from sweep.placement.planner import plan

MOST_NODES = 1000
_MOST_GUESSED_TRIALS = 32
ANY_MEMORY = 2**50
_GROUP = "ray.io/node-group"


def running_config(port: str) -> dict[str, Any] | None:
    """Read the autoscaler's file on the head: None if it only observes, empty if out of sight.

    Ray tells a driver nothing about node types, but its monitor names the file on its command line.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        flags = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
        monitor = next((w for w in words if "autoscaler" in w and w.endswith("/monitor.py")), "")
        if not monitor or not flags.get("--gcs-address", "").endswith(f":{port}"):
            continue
        if "--autoscaling-config" not in flags:
            return None
        try:
            path = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            config = yaml.safe_load(path.read_text())
        except (OSError, psutil.Error, yaml.YAMLError):
            return {}
        if config and not monitor.endswith("/v2/monitor.py"):
            _add_start_labels(config)  # v1 ignores a request's labels, and starts a node anyway
        return config
    return {}  # KubeRay runs it in another container


def future_nodes(config: Mapping[str, Any], workers: Sequence[Node]) -> list[Node]:
    """List the nodes that may still come, given the live ones other than the head."""
    types = {
        name: spec
        for name, spec in config.get("available_node_types", {}).items()
        if "CPU" in spec.get("resources", {})
    }
    running = Counter(_type_of(node, types) for node in workers)
    total = config.get("max_workers", MOST_NODES)
    groups = []
    for name, spec in types.items():
        most = spec.get("max_workers", 0 if name == config.get("head_node_type") else total)
        numbers = range(running[name], min(most, total, MOST_NODES))
        groups.append([node_of_type(name, spec, number) for number in numbers])
    # The types share `max_workers`. Take them in turn, and never hide one that could come.
    room = total - len(workers)
    in_turn = (node for row in zip_longest(*groups) for node in row if node)
    return list(islice(in_turn, max(room, sum(map(bool, groups))))) if room > 0 else []


def guessed_nodes(workers: Sequence[Node], settings: Settings) -> list[Node]:
    """Guess the nodes to come: like the running ones, or else of a trial's size.

    A wrong guess only leaves a request waiting, and a waiting request holds no trial.
    """
    asked, trials = settings.resources, settings.sweep.concurrency
    if trials == "auto":
        trials = min(settings.sweep.trials, _MOST_GUESSED_TRIALS)
    ranks = 1 if asked.workers == "auto" else asked.workers
    span, each = (max(ranks, 2), 1) if settings.isolation == "spread" else (1, ranks)

    def copies(models: Sequence[Node], number: int) -> list[Node]:
        return [
            replace(model, id=f"guess#{index}", name=f"guess#{index}", live=False)
            for index, model in enumerate(islice(cycle(models), number))
        ]

    fitting = [node for node in workers if isinstance(plan(copies([node], span), settings), Plan)]
    if fitting or asked.gpus == "auto":
        return copies(fitting, max(span * trials - len(fitting), 0))
    cpus = math.ceil(each * (1 if asked.cpus == "auto" else asked.cpus))
    model = Node("", "", cpus, math.ceil(each * asked.gpus), ANY_MEMORY, required_labels(asked))
    return copies([model], span * trials)


def node_of_type(name: str, spec: Mapping[str, Any], number: int = 0) -> Node:
    """Describe a node as autoscaler v2 sees it: without the labels that it gets on starting."""
    resources = spec["resources"]
    return Node(
        id=f"{name}#{number}",
        name=f"{name}#{number}",
        cpus=resources.get("CPU", 0),
        gpus=int(resources.get("GPU", 0)),
        memory=int(resources.get("memory", ANY_MEMORY)),
        labels=spec.get("labels", {}),
        live=False,
    )


def _add_start_labels(config: dict[str, Any]) -> None:
    for name, spec in config.get("available_node_types", {}).items():
        spec["labels"] = {_GROUP: name, **spec.get("labels", {})}
        for resource in spec.get("resources", {}):
            if resource.startswith("accelerator_type:"):
                spec["labels"][ACCELERATOR_LABEL] = resource.partition(":")[2]


def _type_of(node: Node, types: Mapping[str, Any]) -> str | None:
    if node.labels.get(_GROUP) in types:
        return node.labels[_GROUP]
    for name, spec in types.items():
        size = spec["resources"]["CPU"], spec["resources"].get("GPU", 0)
        if size == (node.cpus, node.gpus) and spec.get("max_workers") != 0:
            return name
    return None
