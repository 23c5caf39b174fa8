"""Starts Ray nodes that belong to this process: sized, private, and gone when it is."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray

from sweep.cluster import allocation, nvml, private
from sweep.config.settings import ClusterSettings
from sweep.errors import UsageError
from sweep.processes.tree import ProcessTree

LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 256 * 2**20

# A socket's path holds 103 bytes on macOS, of which Ray's own part takes up to 70.
_LONGEST_TEMP_ROOT = 16

_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "60000",  # they wait for the task's check
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # These would tie the new cluster to another one.
    "RAY_ADDRESS": None,
    "RAY_API_SERVER_ADDRESS": None,
    "RAY_AUTH_TOKEN_PATH": None,
    "RAY_GCS_SERVER_PORT": None,
    "RAY_OVERRIDE_LABELS": None,
    "RAY_OVERRIDE_RESOURCES": None,
    "RAY_REDIS_ADDRESS": None,
}


@dataclass(frozen=True)
class Size:
    cpus: int
    gpus: list[str]
    logical: bool
    memory: int | None = None


def local_size(settings: ClusterSettings, env: Mapping[str, str] = os.environ) -> Size:
    """Work out the CPUs, GPUs and memory that a node on this machine offers."""
    installed, variable = private.installed_gpus()
    listed = allocation.listed_gpus(variable, env)
    real = [str(index) for index in range(installed)] if listed is None else listed
    if installed and listed is None and any(each.is_slice for each in nvml.devices()):
        real = [each.uuid for each in nvml.devices()]  # under MIG, an index reaches no slice
    real = real if installed else []
    wanted = settings.gpus
    if wanted == "auto":
        gpus = [] if listed is None and "SLURM_JOB_ID" in env else real
    elif offered := real or listed:
        if wanted > len(offered):
            source = "this machine has" if listed is None else f"{variable} lists"
            raise UsageError(
                f"cluster.gpus={wanted}, but {source} {len(offered)}.\n"
                f"Use those:  cluster.gpus={len(offered)}"
            )
        gpus = offered[:wanted]
    else:  # ids past the real ones, so that a hidden GPU stays hidden
        gpus = [str(installed + index) for index in range(wanted)]
    cpus = allocation.usable_cpus(env) if settings.cpus == "auto" else settings.cpus
    return Size(cpus, gpus, bool(gpus) and not real, allocation.slurm_memory(env))


def interface_ip(names: str) -> str:
    """This machine's IPv4 address on the first of the interfaces in `cluster.interface`."""
    name, real = names.split(",")[0], psutil.net_if_addrs()
    for address in real.get(name, []):
        if address.family == socket.AF_INET:
            return address.address
    raise UsageError(
        f"cluster.interface={names}, but {socket.gethostname()} has no IPv4 address on {name}. "
        f"Its interfaces: {', '.join(sorted(real))}.\nLet Ray choose:  cluster.interface=null"
    )


def default_ip() -> str:
    return ray.util.get_node_ip_address()


class EmbeddedRay:
    """Starts Ray nodes. The product, its tests and its benchmarks start them in no other way.

    While it is open, this process and its children hold the cluster's token. Nodes started in
    `starting()` end when it closes, or when this process dies.
    """

    def __init__(self, ip: str = LOOPBACK, token: str | None = None) -> None:
        self.ip = ip
        self.token = token or secrets.token_hex(32)

    def __enter__(self) -> "EmbeddedRay":
        with ExitStack() as stack:
            self.temp_dir = stack.enter_context(_temp_dir())
            own = {"RAY_AUTH_TOKEN": self.token, "RAY_TMPDIR": str(self.temp_dir)}
            if self.ip == LOOPBACK:
                own["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
                stack.enter_context(private.loopback_only())
            stack.callback(private.reload_settings)
            stack.enter_context(environment({**_ENVIRONMENT, **own}))
            private.reload_settings()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    @contextmanager
    def starting(
        self, gpus: list[str] | None = None, workers: int = private.MOST_PRESTARTED
    ) -> Iterator[ProcessTree]:
        """Start one node inside. Yields the tree of its processes."""
        tree = ProcessTree()
        children: list[subprocess.Popen] = []

        @self._stack.callback
        def end() -> None:
            tree.close()
            for child in children:
                child.wait()

        visible = {} if gpus is None else {private.installed_gpus()[1]: ",".join(gpus)}
        with tree.marking(), private.lean_nodes(children, workers), environment(visible):
            yield tree

    def join(self, address: str, size: Size, name: str) -> str:
        """Add this machine to a cluster that has the same token. Returns the node's id."""
        with self.starting(size.gpus):
            return private.start_worker_node(
                address,
                self.ip,
                num_cpus=size.cpus,
                num_gpus=len(size.gpus),
                memory=size.memory,
                object_store_memory=OBJECT_STORE_BYTES,
                temp_dir=str(self.temp_dir),
                node_name=name,
            )


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or unset those given as None; other changes made meanwhile are kept."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def _temp_dir() -> Iterator[Path]:
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(root)) > _LONGEST_TEMP_ROOT or not os.path.isdir(root):
        root = "/tmp"
    folder = tempfile.mkdtemp(prefix="sweep-", dir=root)
    # If we are killed, its pipe closes, and it removes the folder once Ray has been ended.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'trap "" USR1; read _; sleep 1; rm -rf -- "$0"', folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        cwd="/",
    ) as remover:
        try:
            os.mkdir(f"{folder}/r")
            yield Path(folder, "r")  # Ray opens the folder that it is given to everyone
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            remover.kill()
