"""Writes a RayJob: a head that only drives, and worker pods that come on demand."""

import math
import posixpath
import shlex
from importlib import metadata
from typing import Any

from sweep.config.settings import Settings
from sweep.errors import UsageError
from sweep.launch.cloud import as_yaml, image
from sweep.launch.request import Launch, LaunchFile, need
from sweep.placement.packing import required_labels
from sweep.text import count

_OLDEST = "1.5.1"  # the first KubeRay with authOptions
_GIB_FOR_A_CPU = 4
_GIB_FOR_RAY = 2
_USABLE_MEMORY = 0.7  # Ray keeps the rest for its object store


def write(launch: Launch) -> LaunchFile:
    settings = launch.settings
    options = settings.launch.kuberay
    wanted = need(settings, has_gpus=True)
    trials = wanted.least_trials_on_a_node
    node, pods = wanted.on_a_node(trials), wanted.nodes(trials)
    gib = node.memory / 2**30 / _USABLE_MEMORY or node.cpus * _GIB_FOR_A_CPU
    size = {"cpu": node.cpus, "memory": f"{math.ceil(gib) + _GIB_FOR_RAY}Gi"}
    location = settings.sweep.dir
    in_bucket = location.startswith(("s3://", "gs://"))
    if options.volume_claim and (in_bucket or posixpath.dirname(location) == "/"):
        raise UsageError(
            f"launch.kuberay.volume_claim is mounted at the folder above sweep.dir={location}.\n"
            "Put the sweep in a folder on the volume:  sweep.dir=/sweeps/NAME"
        )

    def pod(name: str, resources: dict[str, Any]) -> dict[str, Any]:
        container: dict[str, Any] = {"name": name, "image": image(launch, wanted)}
        container["resources"] = {"requests": resources, "limits": resources}
        spec: dict[str, Any] = {"containers": [container]}
        if options.workdir:
            container["workingDir"] = options.workdir
        if options.service_account:
            spec["serviceAccountName"] = options.service_account
        if options.volume_claim:
            claim = {"claimName": options.volume_claim}
            spec["volumes"] = [{"name": "sweeps", "persistentVolumeClaim": claim}]
            mount = {"name": "sweeps", "mountPath": posixpath.dirname(location)}
            container["volumeMounts"] = [mount]
        return {"spec": spec}

    labels = required_labels(settings.resources)  # the autoscaler knows no others
    workers = {
        "groupName": "workers",
        "replicas": wanted.span,
        "minReplicas": 0,
        "maxReplicas": pods,
        **({"labels": labels} if labels else {}),
        "rayStartParams": {},
        "template": pod("ray-worker", size | ({"nvidia.com/gpu": node.gpus} if node.gpus else {})),
    }
    arguments = launch.pinned_arguments(*wanted.overrides(settings), "cluster.address=auto")
    namespace = {"namespace": options.namespace} if options.namespace else {}
    job = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": settings.launch.name, **namespace},
        "spec": {
            "entrypoint": shlex.join(["python", "-m", "sweep", *arguments]),
            # The default mode passes the entry point through two more shells, which eat quotes.
            "submissionMode": "HTTPMode",
            "jobId": settings.launch.name,
            "backoffLimit": 3,
            "shutdownAfterJobFinishes": True,
            # In this mode only the head has the driver's log.
            "ttlSecondsAfterFinished": math.ceil(options.keep_head),
            "rayClusterSpec": {
                "rayVersion": metadata.version("ray"),
                "authOptions": {"mode": "token"},
                "enableInTreeAutoscaling": True,
                "headGroupSpec": {
                    "rayStartParams": {"num-cpus": "0"},
                    "template": pod("ray-head", {"cpu": 2, "memory": "8Gi"}),
                },
                "workerGroupSpecs": [workers],
            },
        },
    }
    warnings = []
    if not settings.launch.image:
        warnings.append(
            "Ray's own image holds neither sweep nor your code. "
            "Build one on it that does, and name it:  launch.image=IMAGE"
        )
    if not in_bucket and not options.volume_claim:
        warnings.append(
            f"The pods do not share {location}. "
            "Use  sweep.dir=s3://BUCKET/NAME  or  launch.kuberay.volume_claim=CLAIM"
        )
    if settings.resources.accelerator:
        warnings.append(
            f"Add a nodeSelector that puts the workers on {settings.resources.accelerator} nodes; "
            "its label depends on your Kubernetes. Without one, any GPU passes for that type."
        )
    needs = f"It needs KubeRay {_OLDEST} or later."
    summary = f"Up to {count(pods, 'pod')} for {wanted.describe()}. {needs}"
    return LaunchFile(f"# {needs}\n{as_yaml(job)}", summary, warnings)


def steps(settings: Settings, file: str) -> list[str]:
    """List the commands that start the RayJob, whose file name is quoted, and follow its log."""
    name, namespace = settings.launch.name, settings.launch.kuberay.namespace
    head = f"service/{name}-head-svc" + (f" -n {shlex.quote(namespace)}" if namespace else "")
    return [
        f"kubectl apply -f {file}",
        f"kubectl exec {head} -c ray-head -- ray job logs --follow {name}",
    ]
