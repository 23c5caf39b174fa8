"""Checks a user's Ray cluster file, RayCluster or RayJob for the known traps. Asks no cloud."""

import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from sweep.cluster.autoscaler import ANY_MEMORY, MOST_NODES, node_of_type
from sweep.config.files import read_text, unreadable
from sweep.config.settings import Settings
from sweep.errors import UsageError, did_you_mean
from sweep.launch.aws import pass_role_command
from sweep.launch.instances import instance
from sweep.placement.model import ACCELERATOR_LABEL, Node, Refusal
from sweep.placement.planner import plan
from sweep.text import count

_DEFAULT_MAX_WORKERS = 2  # Ray's
_UNITS = {"m": 1e-3, "": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("KMGT", start=1)
    for suffix, base in [("", 1000), ("i", 1024)]
}


@dataclass
class Review:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Group:
    node: Node
    most: int
    is_head: bool = False
    on_demand: bool = False


def review(path: Path, settings: Settings) -> Review:
    document, found = _load(path), Review()
    if "kind" not in document:
        _review_launcher_file(document, settings, found)
        return found
    try:
        groups = list(_pod_groups(document, found))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not a whole {document['kind']}: {problem}.\n"
            "Compare it with what `launch kuberay` writes."
        ) from None
    growing = {group.node.name: group.node.labels for group in groups if group.on_demand}
    found.faults += _label_faults(growing, settings)
    _review_sizes(groups, MOST_NODES, settings, found, kuberay=True)
    return found


def _load(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        documents = [d for d in yaml.safe_load_all(text) if isinstance(d, dict)]
    except (yaml.YAMLError, ValueError) as error:
        raise unreadable(error, text, path) from None
    for document in documents:
        if document.get("kind") in ("RayJob", "RayCluster"):
            return document
        if "kind" not in document and document.keys() & {"provider", "cluster_name"}:
            return document
    raise UsageError(
        f"{path} is neither a Ray cluster file (it has no `provider`) nor a RayJob or RayCluster.\n"
        "To check a sweep's own config, give its arguments:  doctor +experiment=NAME"
    )


def _review_launcher_file(config: dict[str, Any], settings: Settings, found: Review) -> None:
    broken = list(_schema_faults(config))
    found.faults += broken
    if isinstance(mounts := config.get("file_mounts"), dict):
        found.faults += _mount_faults(mounts)
    if broken:
        return
    key = config.get("auth", {}).get("ssh_private_key")
    if key and not os.path.exists(os.path.expanduser(key)):
        found.faults.append(f"auth.ssh_private_key is {key}, which does not exist here.")
    types, head = config.get("available_node_types", {}), config.get("head_node_type")
    if types and head not in types:
        found.faults.append(f"head_node_type is {head}, but must be one of {', '.join(types)}.")
        return
    most = config.get("max_workers", _DEFAULT_MAX_WORKERS)
    if (least := sum(spec.get("min_workers", 0) for spec in types.values())) > most:
        found.faults.append(
            f"max_workers is {most}, but the node types' min_workers add up to {least}.\n"
            f"  Set max_workers: {least}"
        )
    growing = {
        name: spec.get("labels", {})
        for name, spec in types.items()
        if spec.get("max_workers", 0 if name == head else most) > spec.get("min_workers", 0)
        and _may_have(settings.resources.accelerator, _launcher_node(name, spec))
    }
    found.faults += _label_faults(growing, settings)
    found.notes += _profile_notes(types, head)
    groups = []
    for name, spec in types.items():
        if (node := _launcher_node(name, spec)) is None:
            found.notes.append(
                f"Sizes are not checked: that of node type {name} is not known here. "
                "State it under its `resources`, as CPU and GPU."
            )
            return
        if name == head:
            groups.append(_Group(replace(node, name=f"{name} (head)"), 1, is_head=True))
        groups.append(_Group(node, spec.get("max_workers", 0 if name == head else most)))
    if groups:
        _review_sizes(groups, most, settings, found, kuberay=False)
    else:
        found.notes.append("Sizes are not checked: the file has no available_node_types.")


def _schema_faults(config: dict[str, Any]) -> Iterator[str]:
    from sweep.cluster.private import cluster_file_schema

    schema = cluster_file_schema()
    # Ray fills in a name before it validates, and on AWS it looks up each type's resources.
    config = {"cluster_name": "default", **_texts(config)}
    with suppress(AttributeError, KeyError, TypeError):
        if config["provider"]["type"] == "aws":
            for spec in config["available_node_types"].values():
                spec.setdefault("resources", {})
    for error in jsonschema.validators.validator_for(schema)(schema).iter_errors(config):
        where = ".".join(map(str, error.absolute_path)) or "the top level"
        hint = ""
        if error.validator == "additionalProperties":
            known = error.schema.get("properties", {})
            hint = "".join(did_you_mean(key, known) for key in error.instance if key not in known)
        yield f"Ray's schema rejects {where}: {error.message}.{hint}"


def _texts(value: Any) -> Any:
    """Turn all keys into text, as the schema's patterns would crash on others."""
    return {str(k): _texts(v) for k, v in value.items()} if isinstance(value, dict) else value


def _mount_faults(mounts: dict[Any, Any]) -> Iterator[str]:
    for remote, local in mounts.items():
        path = "~" if remote is None else str(remote)  # YAML reads a bare ~ as null
        target = re.sub(r"^(~\w*|\$HOME|\$\{HOME\}|/root|/home/[^/]+)(?=/|$)", "/home/user", path)
        target = posixpath.normpath(posixpath.join("/home/user", target))
        if f"{target.rstrip('/')}/" in ("/", "/home/", "/home/user/", "/home/user/.ssh/"):
            yield (
                f"file_mounts copies {local} over {path}. That overwrites the node's SSH keys, "
                f"and workers never start.\n  Mount it in a folder of its own:  ~/project: {local}"
            )
        if not isinstance(local, str) or not os.path.exists(os.path.expanduser(local)):
            yield (
                f"file_mounts copies {local} to {path}, but there is no such path on this machine "
                f"(seen from {os.getcwd()}).\n  Entries read  REMOTE: LOCAL"
            )


def _label_faults(growing: dict[str, dict[str, str]], settings: Settings) -> Iterator[str]:
    """Check the labels of the groups that could grow for the sweep."""
    wanted = settings.resources.accelerator
    bare = [name for name, labels in growing.items() if ACCELERATOR_LABEL not in labels]
    if wanted and bare and all(own.get(ACCELERATOR_LABEL) != wanted for own in growing.values()):
        yield (
            f"The autoscaler starts no node of {', '.join(bare)} for resources.accelerator="
            f"{wanted}: it knows only the labels in this file.\n"
            f"  Add to the one with that GPU:  labels: {{{ACCELERATOR_LABEL}: {wanted}}}"
        )


def _may_have(accelerator: str | None, node: Node | None) -> bool:
    return not node or (node.gpus > 0 and node.labels.get(ACCELERATOR_LABEL) in (accelerator, None))


def _profile_notes(types: dict[str, Any], head: str | None) -> Iterator[str]:
    profiles = {
        name: spec.get("node_config", {}).get("IamInstanceProfile") for name, spec in types.items()
    }
    for name, profile in profiles.items():
        if isinstance(profile, dict) and not profiles[head or ""]:
            short = str(profile.get("Name") or profile.get("Arn")).rpartition("/")[2]
            yield (
                f"Node type {name} has an instance profile, which Ray's default role on the head "
                f"may not pass on. Allow it once, after `ray up`:\n  {pass_role_command(short)}"
            )


def _launcher_node(name: str, spec: dict[str, Any]) -> Node | None:
    known = instance(str(spec.get("node_config", {}).get("InstanceType")))
    stated = spec.get("resources", {})
    if known is None and "CPU" not in stated:
        return None
    implied = {"CPU": known.cpus, "GPU": known.gpus, "memory": known.memory} if known else {}
    labels = {**(known.labels if known else {}), **spec.get("labels", {})}
    node = node_of_type(name, {"resources": implied | stated, "labels": labels})
    return replace(node, name=name)


def _pod_groups(document: dict[str, Any], found: Review) -> Iterator[_Group]:
    spec = document["spec"]["rayClusterSpec"] if document["kind"] == "RayJob" else document["spec"]
    yield _Group(_pod("head", spec["headGroupSpec"], found), 1, is_head=True)
    for group in spec.get("workerGroupSpecs") or []:
        most = group.get("maxReplicas", MOST_NODES)
        if not (scales := spec.get("enableInTreeAutoscaling", False)):
            most = min(most, max(group.get("replicas", 0), group.get("minReplicas", 0)))
        pod = _pod(group["groupName"], group, found)
        on_demand = scales and pod.gpus > 0 and most > group.get("minReplicas", 0)
        yield _Group(pod, int(most) * int(group.get("numOfHosts", 1)), on_demand=on_demand)


def _pod(name: str, group: dict[str, Any], found: Review) -> Node:
    resources = group["template"]["spec"]["containers"][0].get("resources") or {}
    size = {**(resources.get("requests") or {}), **(resources.get("limits") or {})}
    start = group.get("rayStartParams") or {}
    gpus = next((value for key, value in size.items() if key.endswith("/gpu")), 0)
    pairs = re.findall(r"([^=,]+)=([^,]*)", start.get("labels", ""))
    if "labels" in start:
        found.faults.append(
            f"KubeRay 1.5 and later reject rayStartParams.labels, which group {name} has.\n"
            f"  Put beside rayStartParams:  labels: {dict(pairs)}"
        )
    return Node(
        id=name,
        name=name,
        cpus=math.ceil(_quantity(start.get("num-cpus", size.get("cpu", 1)))),
        gpus=_quantity(start.get("num-gpus", gpus)),
        memory=_quantity(size.get("memory", ANY_MEMORY)),
        labels={**dict(pairs), **(group.get("labels") or {})},
    )


def _quantity(value: Any) -> float:
    match = re.fullmatch(r"([\d.]+(?:e\d+)?)([a-zA-Z]*)", str(value))
    if not match or (unit := match[2].replace("k", "K")) not in _UNITS:
        raise ValueError(f"{value!r} is not a Kubernetes quantity")
    return float(match[1]) * _UNITS[unit]


def _review_sizes(
    groups: list[_Group], most: int, settings: Settings, found: Review, kuberay: bool
) -> None:
    def nodes(workers: list[_Group], cap: int | None) -> list[Node]:
        """List the head and as many workers as allowed; with no cap, plenty of each."""
        each = [g.node for g in workers for _ in range(64 if cap is None else min(g.most, cap))]
        chosen = [*(group.node for group in groups if group.is_head), *each[:cap]]
        return [replace(node, id=str(i), live=True) for i, node in enumerate(chosen)]

    if kuberay:  # a pod's accelerator is known only once it runs
        settings = replace(settings, resources=replace(settings.resources, accelerator=None))
    workers = [group for group in groups if not group.is_head]
    unlimited = plan(nodes(workers, None), settings)
    most = min(most, MOST_NODES)
    if isinstance(unlimited, Refusal):
        one_each = plan(nodes([replace(g, most=min(g.most, 1)) for g in workers], most), settings)
        message = one_each.message if isinstance(one_each, Refusal) else unlimited.message
        found.faults.append(f"The node types are too small for a trial. {message}")
        return
    # The autoscaler spends its limit on the types that it needs, so try each in first place.
    orders = [workers[i:] + workers[:i] for i in range(len(workers) or 1)]
    plans = [plan(nodes(order, most), settings) for order in orders]
    at_once = max(0 if isinstance(p, Refusal) else p.concurrency for p in plans)
    wanted = settings.sweep.concurrency
    limit = "maxReplicas" if kuberay else "max_workers"
    fix = f"Raise {limit}" + ("." if kuberay else ", at the top level and in the node type.")
    if not at_once:
        found.faults.append(f"{limit} allows too few nodes for even one trial.\n  {fix}")
    elif wanted != "auto" and at_once < min(wanted, settings.sweep.trials):
        found.faults.append(
            f"{limit} leaves room for {count(at_once, 'trial')} at once, but "
            f"sweep.concurrency={wanted}.\n  {fix}"
        )
    else:
        found.notes.append(f"There is room for {count(at_once, 'trial')} at once.")
