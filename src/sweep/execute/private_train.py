"""All that we use of Ray Train's internals.

A stock TorchTrainer reserves a second placement group, which Tune does not count, and starts four
helper actors, two of which outlive it. Ours trains inside the group that Tune already holds for the
trial. Train's controller imports this module, so it must not import torch.
"""

from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2._internal.execution.worker_group import WorkerGroup
from ray.train.v2._internal.execution.worker_group.placement_group_handle import (
    DefaultPlacementGroupHandle,
)
from ray.util.placement_group import PlacementGroup

from sweep.processes.tree import join_tree

# Read by Train in the process that calls `fit`, and passed on from there.
TRAIN_VARIABLES = {
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other ranks' GPUs


class _OwnRendezvous(BackendConfig):
    """The ranks form their process group themselves, so that a missing one can be named."""

    backend = "sweep"

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class _Borrowed(DefaultPlacementGroupHandle):
    def shutdown(self) -> None:
        """The group is Tune's to remove."""


class _AlreadyPlaced(FixedScalingPolicy):
    """Asks the autoscaler for nothing, and sets up the controller's process as it starts."""

    def __init__(self, scaling_config: Any, group: PlacementGroup, mark: int) -> None:
        super().__init__(scaling_config)
        self._group, self._mark = group, mark

    def after_controller_start(self, train_run_context: Any) -> None:
        join_tree(self._mark)
        WorkerGroup._create_placement_group = lambda *_, **__: _Borrowed(self._group)  # type: ignore[method-assign]

    def _maybe_send_resource_request(self) -> None:
        pass

    def _cancel_resource_request(self) -> None:
        pass


def placed_torch_trainer(group: PlacementGroup, mark: int, *args: Any, **kwargs: Any) -> Any:
    """A TorchTrainer whose workers take the first bundles of `group`.

    Its controller joins the process tree `mark`, and takes the workers along when that ends.
    """
    from ray.train.v2.torch.torch_trainer import TorchTrainer

    class PlacedTorchTrainer(TorchTrainer):
        def _initialize_and_run_controller(self, **controller: Any) -> Any:
            controller["scaling_policy"] = _AlreadyPlaced(self.scaling_config, group, mark)
            controller["callbacks"] = [
                callback
                for callback in controller["callbacks"]
                if not isinstance(callback, DatasetsCallback | PlacementGroupCleanerCallback)
            ]
            return super()._initialize_and_run_controller(**controller)

    backend: Any = _OwnRendezvous()
    return PlacedTorchTrainer(*args, torch_config=backend, **kwargs)
