"""What a Train worker runs. It keeps a fork server for its slot, and runs no code of the user's."""

import os
from concurrent.futures import Future

import ray
import ray.train

from sweep.cluster.code import code_dir
from sweep.cluster.connection import own_lease
from sweep.execute.fork_server import ForkServer
from sweep.execute.post_mortem import explained
from sweep.processes.cuda import CUDA_DEVICES
from sweep.processes.memory import oom_kills
from sweep.processes.tree import ProcessTree
from sweep.trial.environment import share_devices
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment, Outcome, RankLocation
from sweep.trial.workspace import Workspace

_server: ForkServer | None = None
_ending: Future[Outcome] = Future()


def work(
    mark: int,
    spans_nodes: bool,
    preloader: str | None,
    assignment: Assignment,
    link_address: LinkAddress,
) -> None:
    """Fork this worker's rank, and wait for it."""
    global _server, _ending
    context, runtime = ray.train.get_context(), ray.get_runtime_context()
    location = RankLocation(
        node=runtime.get_node_id(),
        gpus=runtime.get_accelerator_ids().get("GPU", []),
        rank=context.get_world_rank(),
        local_rank=context.get_local_rank(),
        local_world_size=context.get_local_world_size(),
        node_rank=context.get_node_rank(),
        address=reachable_address(spans_nodes),
    )
    if _server is None:
        os.environ.setdefault("RAY_ADDRESS", runtime.gcs_address)  # for a task that calls Ray
        if location.gpus:
            share_devices()
        visible = os.environ[CUDA_DEVICES].split(",") if location.gpus else []
        libraries = tuple(dict.fromkeys(("torch", *assignment.libraries)))
        tree = ProcessTree(mark, own_lease())  # the supervisor's reaper may be on another node
        _server = ForkServer(location, assignment.cpus, libraries, tree, preloader, visible)
    ending: Future[Outcome] = Future()
    _ending, log, kills = ending, Workspace(assignment).log(location.rank), oom_kills()
    _server.launch(
        assignment,
        link_address,
        code_dir(assignment.job.launch_dir),
        lambda outcome: ending.set_result(explained(outcome, log, kills)),
    )
    if ending.result().kind == "lost":  # it may have died before the supervisor knew of it
        raise RuntimeError(ending.result().cause)


def ending() -> Outcome:
    """Say how the newest rank's process ended."""
    return _ending.result(timeout=30)


def finish() -> None:
    if _server:
        _server.finish(orderly=False)


def reachable_address(spans_nodes: bool) -> str:
    return ray.util.get_node_ip_address() if spans_nodes else "127.0.0.1"
