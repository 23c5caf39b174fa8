"""Every use of Ray core's private API: to start, join and describe a cluster."""

import json
import logging
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import (
    accelerators,
    node,
    parameter,
    ray_constants,
    services,
    state,
    utils,
    worker,
)
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.experimental import internal_kv

from sweep.patching import replaced

HEAD_RESOURCE = "node:__internal_head__"  # only the head node has it

_raylet = import_module("ray._raylet")  # its type stub lacks most of it
MOST_PRESTARTED = 3  # a supervisor and two of Train's, or a few supervisors


def reload_settings() -> None:
    """Make Ray read its variables and its token again. It does so once, at import or first use."""
    _raylet.Config.initialize("")
    _raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep Ray on 127.0.0.1, which it would swap for the address that leads to the internet."""
    with replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def plain_driver() -> Iterator[None]:
    """Send the raylet's messages to Ray's logger, and keep `uv run` from uploading the code."""

    def log(data: dict[str, Any], *_: Any, **__: Any) -> None:
        logging.getLogger("ray").warning("\n".join(data["lines"]))

    with (
        replaced(worker, "print_to_stdstream", log),
        replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def lean_nodes(started: list[subprocess.Popen], workers: int = MOST_PRESTARTED) -> Iterator[None]:
    """Start nodes with only the processes that schedule work, away from the terminal's signals.

    The dashboard's process is the one that asks cloud metadata addresses who it is, even with
    `include_dashboard=False`, so it is never started. At most so many `workers` start ahead.
    """

    def popen(command: list[str], *, env: dict[str, str], preexec_fn: Any, **options: Any) -> Any:
        def prepare() -> None:
            preexec_fn()
            # Slurm may send its time-limit warning to every process of a step.
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)

        if command[0] == services.RAYLET_EXECUTABLE:
            command = _lean_raylet(command, env, workers)
        process = subprocess.Popen(
            command,
            env=env,
            preexec_fn=prepare,
            start_new_session=True,
            **{**options, "stdin": options.get("stdin") or subprocess.DEVNULL},
        )
        started.append(process)
        return process

    def no_dashboard(*_: Any, **__: Any) -> None:
        # With no address at all, each call to Ray's state API would wait 40 s for one.
        internal_kv._internal_kv_put(
            ray_constants.DASHBOARD_ADDRESS,
            "127.0.0.1:0",
            namespace=ray_constants.KV_NAMESPACE_DASHBOARD,
        )

    with ExitStack() as stack:
        stack.enter_context(replaced(node.Node, "start_api_server", no_dashboard))
        for name in ("start_monitor", "start_log_monitor"):
            stack.enter_context(replaced(node.Node, name, lambda *_, **__: None))
        stack.enter_context(replaced(services, "ConsolePopen", popen))
        # It finds out by importing the dashboard's libraries.
        stack.enter_context(replaced(utils, "get_dashboard_dependency_error", ImportError))
        yield


def _lean_raylet(command: list[str], env: dict[str, str], workers: int) -> list[str]:
    flags = dict(argument.split("=", 1) for argument in command if "=" in argument)
    env["RAY_ADDRESS"] = flags["--gcs-address"]  # or Ray's helpers pick any cluster on the machine
    # The dashboard's agent takes seconds to import. The raylet needs only a live process in its
    # place, and word that there are no ports, as a minimal install of Ray gives it.
    for port in (
        _raylet.METRICS_AGENT_PORT_NAME,
        _raylet.METRICS_EXPORT_PORT_NAME,
        _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ):
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], port, -1)
    prestarted = min(int(flags["--num_prestart_python_workers"]) + 1, workers, MOST_PRESTARTED)
    at_once = int(flags["--maximum_startup_concurrency"])
    return [  # of a flag given twice, the last counts
        *command,
        f"--num_prestart_python_workers={prestarted}",
        f"--maximum_startup_concurrency={max(prestarted, at_once)}",
        "--dashboard_agent_command=sh -c 'exec sleep 2147483647'",  # the raylet adds flags
    ]


def head_options(ip: str, name: str, memory: int | None, temp: Path) -> dict[str, Any]:
    """Spell these settings of a head node as arguments of `ray.init`."""
    return {"_node_ip_address": ip, "_node_name": name, "_memory": memory, "_temp_dir": str(temp)}


def start_worker_node(address: str, ip: str, **options: Any) -> str:
    """Add this machine to the cluster at `address`, on free ports. Returns the node's id."""
    settings = parameter.RayParams(
        gcs_address=address,
        node_ip_address=ip,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        **options,
    )
    return node.Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False).node_id


def disconnect() -> None:
    """Call `ray.shutdown`, without its seconds of waiting for processes that the caller kills."""
    with replaced(node.Node, "kill_all_processes", lambda *_, **__: None):
        ray.shutdown()


def has_connected() -> bool:
    """Say whether this process is, or ever was, a driver of Ray's."""
    return ray.is_initialized() or hasattr(worker.global_worker, "gcs_error_subscriber")


def free_resources() -> dict[str, dict[str, float]]:
    return state.available_resources_per_node()


def installed_gpus() -> tuple[int, str]:
    """Count this machine's GPUs, and name the variable that narrows them."""
    manager = accelerators.get_accelerator_manager_for_resource("GPU")
    variable = manager and manager.get_visible_accelerator_ids_env_var()
    # Apple's GPU has no variable. Trials do not use it, so they must not queue for it.
    if not manager or not variable:
        return 0, "CUDA_VISIBLE_DEVICES"
    return manager.get_current_node_num_accelerators(), variable


def raylet_pid() -> int:
    """Give the process id of this worker's raylet, or 0 if it is out of sight."""
    pid = int(os.environ.get("RAY_RAYLET_PID") or 0)
    return pid if psutil.pid_exists(pid) else 0


def submitted_job() -> str | None:
    """Return the JSON that `ray job submit` hands to its entry point."""
    return os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")


def autoscaler_has_run() -> bool:
    """Whether an autoscaler has run, even the read-only one of `ray start --head`."""
    return internal_kv._internal_kv_exists(b"AutoscalerMetricsAddress")


def cluster_file_schema() -> dict[str, Any]:
    return json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())


def has_local_node(address: str) -> bool:
    """Whether a node of that cluster runs on this machine. `ray.init` takes a minute to say no."""
    ensure_token_if_auth_enabled(create_token_if_missing=False)
    nodes = _raylet.GcsClient(address=address).get_all_node_info(timeout=30)
    return not {node_id.hex() for node_id in nodes}.isdisjoint(services.find_node_ids())
