"""The Tune trainable. Its actor holds a slot, is reused, and runs no code of the user's."""

import time
from typing import Any

import ray
from ray import tune

from sweep.cluster.code import code_dir
from sweep.cluster.connection import on_node_or_here, own_lease
from sweep.engine.dispatch import SlotRequest
from sweep.execute.attempt import Attempt, Launcher
from sweep.execute.fork_server import ForkServer
from sweep.execute.placement_group import worker_bundle
from sweep.execute.torch_trainer import TrainLauncher
from sweep.processes.tree import ProcessTree
from sweep.trial import messages as m

_POLL = 0.5  # the longest that an order to stop waits


class Supervisor(tune.Trainable):
    """Runs one slot's attempts.

    Each Tune step hands the driver the attempt's news; the driver answers through `tell`.
    """

    def setup(self, config: dict[str, Any]) -> None:
        request: SlotRequest = config["request"]
        bundle, runtime = worker_bundle(request.shape), ray.get_runtime_context()
        node, gpus = runtime.get_node_id(), runtime.get_accelerator_ids().get("GPU", [])
        self._holding = [m.Holding((node, gpus[0]))] if request.holder else []
        self._launcher: Launcher | None
        if request.holder:
            self._launcher = None
        elif request.mode == "single":
            location = m.RankLocation(node, gpus)
            tree = ProcessTree(lease=own_lease())
            self._launcher = ForkServer(
                location, bundle["CPU"], request.libraries, tree, request.preloader
            )
        else:
            self._launcher = TrainLauncher(bundle, len(request.nodes) > 1, request.preloader)
        self._attempt: Attempt | None = None
        self._pause = 0.0

    def tell(self, order: m.Order) -> None:
        if isinstance(order, m.Assignment) and self._launcher:
            self._attempt = Attempt(
                order, self._launcher, on_node_or_here, code_dir(order.job.launch_dir)
            )
        elif self._attempt and not isinstance(order, m.Assignment):
            self._attempt.tell(order)

    def step(self) -> dict[str, Any]:
        if self._attempt is None:  # it is a holder, or the searcher is still thinking
            time.sleep(self._pause)
            self._pause = min(0.2, 1.2 * self._pause + 0.002)
            return {"news": self._holding}
        news = self._attempt.poll(_POLL)
        if m.Released() in news:
            self._attempt = None
        return {"news": news}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._release()
        self._pause = 0.0
        return True

    def cleanup(self) -> None:
        self._release()
        if self._launcher:
            self._launcher.close()

    def _release(self) -> None:
        if self._attempt:
            self._attempt.release()
            self._attempt = None
