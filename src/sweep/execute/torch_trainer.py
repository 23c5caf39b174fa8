"""Runs each attempt of `mode=torch_trainer` as a TorchTrainer whose workers are the ranks."""

import os
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import ray

from sweep.cluster.code import code_dir
from sweep.cluster.connection import on_node_or_here, own_lease
from sweep.errors import SweepError
from sweep.execute.post_mortem import from_log
from sweep.execute.private_train import TRAIN_VARIABLES, answer_train_calls, placed_trainer
from sweep.processes.program import become_trial
from sweep.processes.tree import ProcessTree, join_tree
from sweep.trial import environment
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment, Outcome, RankLocation
from sweep.trial.rank import run_rank
from sweep.trial.workspace import Workspace

_SHUTDOWN_GRACE = 20


class TrainLauncher:
    def __init__(self, worker_bundle: dict[str, float], spans_nodes: bool) -> None:
        os.environ.update(TRAIN_VARIABLES)
        self._bundle, self._spans_nodes = worker_bundle, spans_nodes
        self._group: Any = ray.util.get_current_placement_group()
        self._tree: ProcessTree | None = None
        self.host = _reachable_address(spans_nodes)
        self.mark = 0

    def launch(
        self,
        assignment: Assignment,
        link_address: LinkAddress,
        code_dir: str | None,
        on_exit: Callable[[Outcome], None],
    ) -> None:
        self._assignment = assignment
        self._tree = ProcessTree(lease=own_lease())
        self._ended: Outcome | None = None
        self.mark = self._tree.mark
        self._thread = threading.Thread(
            target=self._fit, args=(assignment, link_address, self.mark, on_exit), daemon=True
        )
        self._thread.start()

    def _fit(
        self,
        assignment: Assignment,
        link_address: LinkAddress,
        mark: int,
        on_exit: Callable[[Outcome], None],
    ) -> None:
        try:
            # Train saves nothing of ours, so its storage need not be shared or kept.
            with tempfile.TemporaryDirectory(prefix="sweep-train-") as storage:
                placed_trainer(
                    partial(_work, assignment, link_address, mark, self._spans_nodes),
                    self._group,
                    mark,
                    workers=assignment.workers,
                    bundle=self._bundle,
                    use_gpu=assignment.gpus > 0,
                    name=f"trial-{assignment.number}",
                    storage=storage,
                ).fit()
        except SweepError as error:  # this Ray cannot be patched, which no retry will change
            on_exit(Outcome("misconfigured", str(error)))
        except Exception as error:
            self._ended = outcome_of_ray_error(str(error))
            on_exit(self._ended)

    def post_mortem(self, node: str, rank: int, oom_kills: int) -> Outcome:
        log = Workspace(self._assignment).log(rank)
        try:
            outcome = on_node_or_here(node, from_log, log, oom_kills)
        except Exception:
            return Outcome("lost", f"The node of rank {rank} was lost")
        if outcome.kind == "lost":  # only Train hears whether Ray killed it for memory
            self._thread.join(_SHUTDOWN_GRACE / 4)
        return self._ended if self._ended and self._ended.kind == "killed_for_memory" else outcome

    def finish(self, orderly: bool) -> None:
        if orderly:
            self._thread.join(_SHUTDOWN_GRACE)
        self.close()
        self._thread.join(2)

    def close(self) -> None:
        if self._tree:
            self._tree.close()
            self._tree = None


def outcome_of_ray_error(text: str) -> Outcome:
    if "running low on memory" in text or "OutOfMemoryError" in text:
        return Outcome("killed_for_memory", "Out of memory: Ray killed it to save its node", text)
    return Outcome("lost", "The worker or its node was lost", text)


def _reachable_address(spans_nodes: bool) -> str:
    return ray.util.get_node_ip_address() if spans_nodes else "127.0.0.1"


def _work(assignment: Assignment, link_address: LinkAddress, mark: int, spans_nodes: bool) -> None:
    import ray.train

    if spans_nodes:  # the supervisor's reaper does not reach this node
        ProcessTree(mark, own_lease())
    join_tree(mark)
    environment.clean_variables(assignment.cpus)
    environment.import_libraries(("torch", *assignment.libraries))
    context, runtime = ray.train.get_context(), ray.get_runtime_context()
    location = RankLocation(
        node=runtime.get_node_id(),
        gpus=runtime.get_accelerator_ids().get("GPU", []),
        rank=context.get_world_rank(),
        local_rank=context.get_local_rank(),
        local_world_size=context.get_local_world_size(),
        node_rank=context.get_node_rank(),
        address=_reachable_address(spans_nodes),
    )
    become_trial()
    run_rank(
        assignment, location, link_address, code_dir(assignment.job.launch_dir), answer_train_calls
    )
