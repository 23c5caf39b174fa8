"""Runs each attempt of `mode=torch_trainer` as a TorchTrainer whose workers fork the ranks."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

import ray

from sweep.cluster.connection import own_lease
from sweep.errors import SweepError
from sweep.execute import train_worker
from sweep.execute.fork_server import EXIT_GRACE
from sweep.execute.private_train import TRAIN_VARIABLES, KeptWorkers
from sweep.processes.tree import ProcessTree, end_tree
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment, Outcome

_ANSWER = 10.0  # seconds in which a live worker answers


class TrainLauncher:
    def __init__(
        self, worker_bundle: dict[str, float], spans_nodes: bool, preloader: str | None
    ) -> None:
        os.environ.update(TRAIN_VARIABLES)
        self._workers = KeptWorkers(ray.util.get_current_placement_group(), worker_bundle)
        self._tree = ProcessTree(lease=own_lease())
        self._work = partial(train_worker.work, self._tree.mark, spans_nodes, preloader)
        self._fits = ThreadPoolExecutor(1)  # the workers serve one trainer at a time
        self.host, self.mark = train_worker.reachable_address(spans_nodes), self._tree.mark

    def launch(
        self,
        assignment: Assignment,
        link_address: LinkAddress,
        code_dir: str | None,
        on_exit: Callable[[Outcome], None],
    ) -> None:
        self._fitted: Future[None] = self._fits.submit(self._fit, assignment, link_address, on_exit)

    def _fit(
        self, assignment: Assignment, link_address: LinkAddress, on_exit: Callable[[Outcome], None]
    ) -> None:
        try:
            # Train saves nothing of ours, so its storage need not be shared or kept.
            with tempfile.TemporaryDirectory(prefix="sweep-train-") as storage:
                self._workers.trainer(
                    partial(self._work, assignment, link_address),
                    workers=assignment.workers,
                    use_gpu=assignment.gpus > 0,
                    name=f"trial-{assignment.number}",
                    storage=storage,
                ).fit()
        except SweepError as error:  # this Ray cannot be patched, which no retry will change
            on_exit(Outcome("misconfigured", str(error)))
        except Exception as error:
            on_exit(outcome_of_ray_error(str(error)))

    def post_mortem(self, rank: int) -> Outcome:
        try:
            outcome: Outcome = ray.get(self._workers.call(train_worker.ending)[rank], timeout=60)
        except Exception as error:
            return outcome_of_ray_error(f"{type(error).__name__}: {error}")
        return outcome

    def finish(self, orderly: bool) -> None:
        if orderly:
            wait([self._fitted], EXIT_GRACE)
        self._fitted.cancel()
        end_tree(self.mark)
        if not self._fitted.done():
            with suppress(ray.exceptions.RayError):  # what a lost worker forked ends with it
                ray.get(self._workers.call(train_worker.finish), timeout=_ANSWER)

    def close(self) -> None:
        self._tree.close()
        self._workers.close()


def outcome_of_ray_error(text: str) -> Outcome:
    if "running low on memory" in text or "OutOfMemoryError" in text:
        return Outcome("killed_for_memory", "Out of memory: Ray killed it to save its node", text)
    return Outcome("lost", "The worker or its node was lost", text)
