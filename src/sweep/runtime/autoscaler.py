"""The nodes that Ray's autoscaler could add, read from its cluster file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import psutil
import yaml

from sweep.placement.model import Node

_MOST_NODES = 1000
_ANY_MEMORY = 2**50
_GROUP = "ray.io/node-group"


def running_config(port: str) -> dict[str, Any] | None:
    """On the head: the autoscaler's file; None if it only observes; empty if it is out of sight.

    Ray tells a driver nothing about node types, but its monitor names the file on its command line.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        flags = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
        is_monitor = any("autoscaler" in word and word.endswith("/monitor.py") for word in words)
        if not is_monitor or not flags.get("--gcs-address", "").endswith(f":{port}"):
            continue
        if "--autoscaling-config" not in flags:
            return None
        try:
            path = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            return yaml.safe_load(path.read_text())
        except (OSError, psutil.Error, yaml.YAMLError):
            return {}
    return {}  # KubeRay runs it in another container


def future_nodes(config: Mapping[str, Any], workers: Sequence[Node]) -> list[Node]:
    """What may still come, given the live nodes other than the head."""
    types = {
        name: spec
        for name, spec in config.get("available_node_types", {}).items()
        if "CPU" in spec.get("resources", {})
    }
    running = Counter(_type_of(node, types) for node in workers)
    total = config.get("max_workers", _MOST_NODES)
    groups = []
    for name, spec in types.items():
        most = spec.get("max_workers", 0 if name == config.get("head_node_type") else total)
        numbers = range(running[name], min(most, total, _MOST_NODES))
        groups.append([node_of_type(name, spec, number) for number in numbers])
    # The types share `max_workers`. Take them in turn, and never hide one that could come.
    room = total - len(workers)
    in_turn = (node for row in zip_longest(*groups) for node in row if node)
    return list(islice(in_turn, max(room, sum(map(bool, groups))))) if room > 0 else []


def node_of_type(name: str, spec: Mapping[str, Any], number: int = 0) -> Node:
    resources = spec["resources"]
    labels = {_GROUP: name, **spec.get("labels", {})}
    for resource in resources:
        if resource.startswith("accelerator_type:"):
            labels["ray.io/accelerator-type"] = resource.partition(":")[2]
    return Node(
        id=f"{name}#{number}",
        name=f"{name}#{number}",
        cpus=resources.get("CPU", 0),
        gpus=int(resources.get("GPU", 0)),
        memory=int(resources.get("memory", _ANY_MEMORY)),
        labels=labels,
        live=False,
    )


def _type_of(node: Node, types: Mapping[str, Any]) -> str | None:
    if node.labels.get(_GROUP) in types:
        return node.labels[_GROUP]
    for name, spec in types.items():
        size = spec["resources"]["CPU"], spec["resources"].get("GPU", 0)
        if size == (node.cpus, node.gpus) and spec.get("max_workers") != 0:
            return name
    return None
