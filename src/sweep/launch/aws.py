"""Writes a Ray cluster file for AWS: a head that only drives, and workers on demand."""

import json
import shlex
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from sweep.errors import UsageError
from sweep.launch import instances
from sweep.launch.cloud import as_yaml, image
from sweep.launch.request import Launch, LaunchFile, Need, need, shell_lines
from sweep.placement.model import ACCELERATOR_LABEL, Node, Shape
from sweep.placement.packing import capacity
from sweep.placement.wording import count, describe_shape

REMOTE_SCRIPT = "~/run-sweep.sh"
_PACKAGE = "hydra-ray-sweep"
_PROJECT = "~/project"
_HEAD_PROFILE = "ray-autoscaler-v1"  # Ray's launcher creates it, with access to S3


def write(launch: Launch, script: Path) -> LaunchFile:
    settings = launch.settings
    options = settings.launch.aws
    named = None if options.instance_type == "auto" else instances.instance(options.instance_type)
    wanted = need(settings, has_gpus=named is None or named.gpus > 0)
    machine, trials = _machine(wanted, options.instance_type, settings.resources.accelerator)
    workers = wanted.nodes(trials)
    in_bucket = settings.sweep.dir.startswith("s3://")

    def node_config(instance_type: str) -> dict[str, Any]:
        disk = {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": options.disk_gb}}
        ami = {"ImageId": options.ami} if options.ami else {}
        return {"InstanceType": instance_type, **ami, "BlockDeviceMappings": [disk]}

    worker: dict[str, Any] = {"min_workers": 0, "max_workers": workers, "resources": {}}
    worker["node_config"] = config = node_config(machine)
    if settings.resources.labels:
        worker["labels"] = settings.resources.labels
    if options.spot:
        config["InstanceMarketOptions"] = {"MarketType": "spot"}
    if profile := options.instance_profile or (_HEAD_PROFILE if in_bucket else None):
        config["IamInstanceProfile"] = {"Name": profile}
    head = {"resources": {"CPU": 0}, "node_config": node_config(options.head_type)}
    requirement, mounts = _own_package(launch.launch_dir)
    cluster = {
        "cluster_name": settings.launch.name,
        "max_workers": workers,
        "idle_timeout_minutes": 5,
        "provider": {"type": "aws", "region": options.region, "cache_stopped_nodes": False},
        "auth": {"ssh_user": "ubuntu"},
        "docker": {"image": image(launch, wanted), "container_name": "ray"},
        "head_node_type": "head",
        "available_node_types": {"head": head, "worker": worker},
        "file_mounts": {
            _PROJECT: launch.launch_dir,
            REMOTE_SCRIPT: str(script.absolute()),
            **mounts,
        },
        "rsync_exclude": ["**/.git", "**/.venv", "**/__pycache__", "**/sweeps"],
        "rsync_filter": [".gitignore"],
        "setup_commands": [
            f"pip install ray=={metadata.version('ray')} {requirement}".rstrip(),
            *settings.launch.setup,
        ],
    }
    arguments = launch.pinned_arguments(*wanted.overrides(settings), "cluster.address=auto")
    command = shell_lines("exec python -m sweep", arguments)
    warnings = []
    if not requirement:
        warnings.append(
            "This file does not install sweep, as it is not known where this copy came from. "
            "Have the nodes install it:  \"launch.setup='pip install GIT_URL'\""
        )
    if not in_bucket:
        warnings.append(
            f"Every node must mount {settings.sweep.dir}, which this file does not arrange. "
            "Simpler:  sweep.dir=s3://BUCKET/NAME"
        )
    if not options.ami and wanted.shape.gpus:
        warnings.append(
            "Ray's default machine image has an old NVIDIA driver. "
            "Name a current Deep Learning AMI of your region:  launch.aws.ami=ami-..."
        )
    return LaunchFile(
        as_yaml(cluster),
        f"Up to {workers} x {machine} for {wanted.describe()}.",
        warnings,
        script=f"#!/bin/bash\ncd {_PROJECT} || exit 2\n{command}\n",
    )


def _machine(wanted: Need, name: str, accelerator: str | None) -> tuple[str, int]:
    """Choose an instance type, and say how many trials it holds."""

    def trials(node: Node) -> int:
        if accelerator and node.labels.get(ACCELERATOR_LABEL) != accelerator:
            return 0
        fit = capacity(node, wanted.shape) // wanted.on_a_node().workers
        return min(fit, 1) if wanted.exclusive else fit

    one = wanted.on_a_node()
    what = describe_shape(Shape(1, one.cpus, one.gpus, one.memory))
    what = f"A trial needs {what} on one node" + (f", of type {accelerator}" if accelerator else "")
    if name == "auto":
        for candidate in instances.candidates():
            if trials(candidate) and bool(candidate.gpus) == bool(one.gpus):
                return candidate.name, trials(candidate)
        raise UsageError(
            f"{what}, which no instance type known here has.\n"
            "Name one:  launch.aws.instance_type=TYPE"
        )
    if (node := instances.instance(name)) is None:
        return name, wanted.least_trials_on_a_node
    if not trials(node):
        raise UsageError(
            f"{what}, but {name} has {count(node.cpus, 'CPU')} and {count(node.gpus, 'GPU')}.\n"
            "Take the smallest that fits:  launch.aws.instance_type=auto"
        )
    return name, trials(node)


def _own_package(launch_dir: str) -> tuple[str, dict[str, str]]:
    """Say how the nodes install sweep from where this machine got it, and what to copy for that."""
    origin = json.loads(metadata.distribution(_PACKAGE).read_text("direct_url.json") or "{}")
    if not origin:
        return "", {}  # by its name, an index would give a stranger's package or none
    url, vcs = urlsplit(origin["url"]), origin.get("vcs_info")
    if url.scheme != "file":
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
        return shlex.quote(source), {}
    path = Path(unquote(url.path))
    if path == Path(launch_dir):
        return _PROJECT, {}
    remote = f"~/{path.name if path.is_file() else _PACKAGE}"
    return f"~/{shlex.quote(remote[2:])}", {remote: str(path)}
