"""Connects to a sweep's Ray cluster: an embedded one, or one that is already running."""

import logging
import shutil
import signal
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.cluster import autoscaler, private, remote
from sweep.cluster.embedded import OBJECT_STORE_BYTES, EmbeddedRay, Size, environment, local_size
from sweep.cluster.private import HEAD_RESOURCE
from sweep.config.settings import Settings
from sweep.errors import RayDidNotStart
from sweep.placement.model import Node
from sweep.processes import tree

T = TypeVar("T")
# Idle workers import this while the task is checked, and then become the first actors.
_WARM_WORKERS = {"RAY_preload_python_modules": "sweep.execute.warm_worker"}


@dataclass(frozen=True)
class Head:
    """Makes the embedded Ray the head of a cluster that a launcher's other ranks join."""

    ip: str
    token: str
    name: str
    size: Size
    gather: Callable[[str], None]  # given the address, returns when all have joined


HEAD: ContextVar[Head | None] = ContextVar("head", default=None)


class Cluster:
    """A view of the cluster to which this process is connected."""

    def __init__(self, settings: Settings, embedded: bool = False, own: bool = False) -> None:
        self.embedded = embedded
        self._settings, self.own = settings, own  # this process started its head

    def nodes(self) -> list[Node]:
        """The live nodes, then those that an autoscaler could add."""
        entries = [entry for entry in ray.nodes() if entry["Alive"]]
        workers = [_node(entry) for entry in entries if HEAD_RESOURCE not in entry["Resources"]]
        if self.guesses_nodes:
            return [*map(_node, entries), *autoscaler.guessed_nodes(workers, self._settings)]
        return [*map(_node, entries), *autoscaler.future_nodes(self._autoscaler or {}, workers)]

    @property
    def guesses_nodes(self) -> bool:
        """Whether an autoscaler runs whose node types are out of sight, as under KubeRay."""
        return self._autoscaler == {}

    @cached_property
    def _autoscaler(self) -> dict[str, Any] | None:
        """The autoscaler's cluster file: empty if unreadable, None if there is no autoscaler."""
        if self.own:
            return None
        context = ray.get_runtime_context()
        head = next(
            e["NodeID"] for e in ray.nodes() if e["Alive"] and HEAD_RESOURCE in e["Resources"]
        )
        port = context.gcs_address.rpartition(":")[2]
        try:
            config = on_node_or_here(head, autoscaler.running_config, port)
        except ray.exceptions.RayError:
            config = {}
        return config if config or private.autoscaler_has_run() else None

    def free(self) -> dict[str, dict[str, float]]:
        return private.free_resources()

    def end_tree(self, node: str, mark: int) -> Callable[[], bool]:
        call = start_on_node(node, tree.end_tree, mark)

        def gone() -> bool:
            with suppress(ray.exceptions.RayError):  # no answer yet, or none to come
                return bool(ray.get(call, timeout=0))
            return False

        return gone

    @cached_property
    def logical_gpus(self) -> bool:
        """Whether the GPUs are only declared, so that training is on the CPU."""
        entries = [e for e in ray.nodes() if e["Alive"] and e["Resources"].get("GPU")]
        if any(name.startswith("accelerator_type:") for e in entries for name in e["Resources"]):
            return False
        for entry in entries:
            with suppress(ray.exceptions.RayError):  # Ray lists a dead node for some seconds more
                return not on_node(entry["NodeID"], private.installed_gpus)[0]
        return False


@contextmanager
def connect(
    settings: Settings, log_dir: Path, variables: Collection[str] = ()
) -> Iterator[Cluster]:
    """Connect this process to the sweep's cluster. Ray's own messages go to `log_dir`.

    A running cluster is sent the named environment variables.
    """
    address = settings.cluster.address
    if ray.is_initialized():
        remote.check_adoptable(address)
        yield Cluster(settings)
        return
    with _logging_to(log_dir), private.plain_driver():
        if address is None and not private.submitted_job():
            with _embedded(settings, log_dir) as cluster:
                yield cluster
        else:
            with (
                remote.joining(settings, variables) as options,
                _connected(ray.shutdown) as init,
            ):
                with remote.explained(options["address"]):
                    init(**options)
                yield Cluster(settings)


def own_lease() -> tree.Lease:
    host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
    return tree.Lease(host.strip("[]"), int(port), private.raylet_pid())


def on_node(node_id: str, function: Callable[..., T], *args: Any, timeout: float = 60) -> T:
    """Run a function on that node, reserving nothing."""
    call = start_on_node(node_id, function, *args)
    try:
        return ray.get(call, timeout=timeout)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(call, force=True)
        raise


def on_node_or_here(node_id: str, function: Callable[..., T], *args: Any) -> T:
    if node_id == ray.get_runtime_context().get_node_id():
        return function(*args)
    return on_node(node_id, function, *args)


def start_on_node(node_id: str, function: Callable[..., Any], *args: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return _call.options(scheduling_strategy=there).remote(function, *args)


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@contextmanager
def _embedded(settings: Settings, log_dir: Path) -> Iterator[Cluster]:
    head = HEAD.get()
    size = head.size if head else local_size(settings.cluster)
    embedded = EmbeddedRay(head.ip, head.token) if head else EmbeddedRay()
    name = head.name if head else socket.gethostname()
    with embedded, _connected(private.disconnect) as init:
        try:
            with (
                embedded.starting(size.gpus, _first_workers(settings, size)),
                environment(_WARM_WORKERS),
            ):
                context = init(
                    address="local",
                    num_cpus=size.cpus,
                    num_gpus=len(size.gpus),
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    **private.head_options(embedded.ip, name, size.memory, embedded.temp_dir),
                )
        except Exception as error:
            for path in embedded.temp_dir.glob("session_latest/logs/*.*"):
                with suppress(OSError):
                    shutil.copy(path, log_dir)
            raise RayDidNotStart(
                f"Ray did not start: {error}\nIts logs are in {log_dir}."
            ) from error
        cluster = Cluster(settings, embedded=head is None, own=True)
        if head:
            head.gather(context.address_info["gcs_address"])
        else:
            cluster.logical_gpus = size.logical
        yield cluster


def _first_workers(settings: Settings, size: Size) -> int:
    """Count the workers that the first trials need. Each more would slow their imports down."""
    if settings.mode != "single" or (size.gpus and not size.logical):  # a worker checks GPUs
        return private.MOST_PRESTARTED
    wanted = settings.sweep.concurrency
    return len(size.gpus) or size.cpus if wanted == "auto" else wanted


@contextmanager
def _connected(disconnect: Callable[[], None]) -> Iterator[Callable[..., Any]]:
    """Yields a `ray.init` that is undone on the way out."""

    def init(**options: Any) -> Any:
        with _keeping_sigterm():
            return ray.init(log_to_driver=False, **options)

    try:
        yield init
    finally:
        with _keeping_sigterm():
            disconnect()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler, which Ray replaces when it connects and disconnects."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _logging_to(log_dir: Path) -> Iterator[None]:
    log_dir.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(log_dir / "ray.log", delay=True)
    logger = logging.getLogger("ray")
    with ExitStack() as stack:
        stack.callback(handler.close)
        stack.callback(setattr, logger, "handlers", logger.handlers)
        logger.handlers = [handler]
        yield


def _node(entry: dict[str, Any]) -> Node:
    resources, name = entry["Resources"], entry["NodeName"]
    if not name or name == entry["NodeManagerAddress"]:
        name = entry["NodeManagerHostname"]
    return Node(
        id=entry["NodeID"],
        name=name,
        cpus=resources.get("CPU", 0),
        gpus=int(resources.get("GPU", 0)),
        memory=int(resources.get("memory", 0)),
        labels=dict(entry["Labels"]),
    )
