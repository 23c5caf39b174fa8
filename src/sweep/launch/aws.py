"""Writes a Ray cluster file for AWS: a head that only drives, and workers on demand."""

import json
import shlex
from importlib import metadata
from pathlib import Path
from typing import Any

from sweep.config.settings import Settings
from sweep.errors import UsageError
from sweep.launch import instances
from sweep.launch.cloud import as_yaml, image
from sweep.launch.install import PROJECT, own_package, searcher_commands
from sweep.launch.request import Launch, LaunchFile, Need, need, shell_lines
from sweep.placement.model import ACCELERATOR_LABEL, Node, Shape
from sweep.placement.packing import capacity, required_labels
from sweep.placement.wording import describe_shape
from sweep.text import count

REMOTE_SCRIPT = "~/run-sweep.sh"
_HEAD_ROLE = "ray-autoscaler-v1"  # and its profile: `ray up` creates both, with access to S3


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
    if labels := required_labels(settings.resources):  # the autoscaler knows no others
        worker["labels"] = labels
    if options.spot:
        config["InstanceMarketOptions"] = {"MarketType": "spot"}
    if profile := _worker_profile(settings):
        config["IamInstanceProfile"] = {"Name": profile}
    head = {"resources": {"CPU": 0}, "node_config": node_config(options.head_type)}
    requirement, mounts = own_package(settings, launch.launch_dir)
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
            PROJECT: launch.launch_dir,
            REMOTE_SCRIPT: str(script.absolute()),
            **mounts,
        },
        "rsync_exclude": ["**/.git", "**/.venv", "**/__pycache__", "**/sweeps"],
        "rsync_filter": [".gitignore"],
        "setup_commands": [
            f"pip install ray=={metadata.version('ray')} {requirement}".rstrip(),
            *searcher_commands(settings),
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
    if settings.sweep.dir.startswith("gs://"):
        warnings.append("Every node needs Google's credentials, which this file does not arrange.")
    elif not in_bucket:
        warnings.append(
            f"Every node must mount {settings.sweep.dir}, which this file does not arrange. "
            "Simpler:  sweep.dir=s3://BUCKET/NAME"
        )
    if profile:
        warnings.append(
            f"Ray's role on the head may not start workers with the profile {profile}. "
            "The `aws iam` command below allows that; it is needed once for the account."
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
        script=f"#!/bin/bash\ncd {PROJECT} || exit 2\n{command}\n",
    )


def steps(settings: Settings, file: str) -> list[str]:
    """List the commands that run the sweep from its cluster file, whose name is quoted."""
    run = shlex.quote(f"bash {REMOTE_SCRIPT}")
    grant = [pass_role_command(profile)] if (profile := _worker_profile(settings)) else []
    return [f"ray up {file}", *grant, f"ray exec --tmux {file} {run}", f"ray down {file}"]


def pass_role_command(profile: str) -> str:
    """Give the command that lets Ray's default head start workers with that instance profile."""
    lookup = ["aws", "iam", "get-instance-profile", "--instance-profile-name", profile]
    lookup += ["--query", "InstanceProfile.Roles[0].Arn", "--output", "text"]
    statement = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": "ROLE"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]}, separators=(",", ":"))
    document = shlex.quote(policy).replace('"ROLE"', f"""\"'"$({shlex.join(lookup)})"'\"""")
    return (
        f"aws iam put-role-policy --role-name {_HEAD_ROLE} "
        f"--policy-name {shlex.quote(f'pass-{profile}')} --policy-document {document}"
    )


def _worker_profile(settings: Settings) -> str | None:
    in_bucket = settings.sweep.dir.startswith("s3://")
    return settings.launch.aws.instance_profile or (_HEAD_ROLE if in_bucket else None)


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
