"""Every use of Ray Train's private API, and every patch of its public one.

Ray and torch are imported on use: a fork server needs neither, and Train's controller no torch.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from wrapt import register_post_import_hook

from sweep import patching
from sweep.processes.tree import join_tree
from sweep.trial.environment import share_devices
from sweep.trial.session import Session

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


def placed_trainer(
    work: Callable[[], None],
    group: Any,
    mark: int,
    *,
    workers: int,
    bundle: dict[str, float],
    use_gpu: bool,
    name: str,
    storage: str,
) -> Any:
    """Build a TorchTrainer whose workers take the first bundles of the placement group `group`.

    A stock one reserves a second group, which Tune does not count, and starts four helper actors,
    two of which outlive it. This one's controller joins the process tree `mark`, and takes the
    workers along when that ends.
    """
    from ray.train.v2._internal.callbacks import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.torch.torch_trainer import TorchTrainer

    @patching.overrides
    class PlacedTorchTrainer(TorchTrainer):
        def _initialize_and_run_controller(self, **controller: Any) -> Any:
            controller["scaling_policy"] = _placed_policy(self.scaling_config, group, mark)
            controller["callbacks"] = [
                callback
                for callback in controller["callbacks"]
                if not isinstance(callback, DatasetsCallback | PlacementGroupCleanerCallback)
            ]
            return super()._initialize_and_run_controller(**controller)

    return PlacedTorchTrainer(
        partial(_on_shared_devices, work) if use_gpu else work,
        torch_config=_backend_without_rendezvous(),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=use_gpu, resources_per_worker=bundle
        ),
        run_config=RunConfig(
            name=name,
            storage_path=storage,
            failure_config=FailureConfig(controller_failure_limit=0),
        ),
    )


def _on_shared_devices(work: Callable[[], None]) -> None:
    share_devices()
    work()


def _backend_without_rendezvous() -> Any:
    """Leave the process group to the ranks, so that a missing one can be named."""
    from ray.train.backend import Backend, BackendConfig

    patching.require(Backend, "share_cuda_visible_devices")

    class SharedDevices(Backend):
        share_cuda_visible_devices = True  # NCCL needs to see a node's other ranks' GPUs

    @patching.overrides
    class OwnRendezvous(BackendConfig):
        backend = "sweep"

        @property
        def backend_cls(self) -> type[Backend]:
            return SharedDevices

    return OwnRendezvous()


def _placed_policy(scaling_config: Any, group: Any, mark: int) -> Any:
    """Build a scaling policy that asks the autoscaler for nothing, and sets up the controller."""
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2._internal.execution.worker_group import WorkerGroup
    from ray.train.v2._internal.execution.worker_group.placement_group_handle import (
        DefaultPlacementGroupHandle,
    )

    # Checked here too, since an error in the controller would pass for a lost worker.
    patching.require(WorkerGroup, "_create_placement_group")

    @patching.overrides
    class Borrowed(DefaultPlacementGroupHandle):
        def shutdown(self) -> None:
            """Leave the group for Tune to remove."""

    @patching.overrides
    class AlreadyPlaced(FixedScalingPolicy):
        def after_controller_start(self, train_run_context: Any) -> None:
            join_tree(mark)
            handle = Borrowed(group)
            patching.replace(WorkerGroup, "_create_placement_group", lambda *_, **__: handle)

        def _maybe_send_resource_request(self) -> None:
            pass

        def _cancel_resource_request(self) -> None:
            pass

    return AlreadyPlaced(scaling_config)


def answer_train_calls(session: Session) -> None:
    """Let a task written for Ray Train run in either mode. Each patch waits for its import."""
    register_post_import_hook(lambda train: _patch_train(train, session), "ray.train")
    register_post_import_hook(lambda module: _patch_torch(module, session), "ray.train.torch")
    register_post_import_hook(_patch_lightning, "ray.train.lightning")


def _patch_train(train: Any, session: Session) -> None:
    trial = session.trial

    def report(metrics: Mapping[str, Any], checkpoint: Any = None, *_: Any, **__: Any) -> None:
        with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
            session.report(metrics, Path(folder) if folder else None)

    def get_checkpoint() -> Any:
        return train.Checkpoint.from_directory(trial.checkpoint) if trial.checkpoint else None

    patching.replace(train, "report", report)
    patching.replace(train, "get_checkpoint", get_checkpoint)
    if session.mode == "single":
        context = SimpleNamespace(
            get_experiment_name=lambda: f"trial-{trial.number}",
            get_world_size=lambda: 1,
            get_local_world_size=lambda: 1,
            get_world_rank=lambda: 0,
            get_local_rank=lambda: 0,
            get_node_rank=lambda: 0,
        )
        patching.replace(train, "get_context", lambda: context)


def _patch_torch(module: Any, session: Session) -> None:
    import torch

    device = torch.device(session.trial.device)
    patching.replace(module, "get_device", lambda: device)
    patching.replace(module, "get_devices", lambda: [device])
    prepare_model = patching.require(module, "prepare_model")

    def prepare(
        model: Any,
        move_to_device: Any = True,
        parallel_strategy: str | None = "ddp",
        parallel_strategy_kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        options = dict(parallel_strategy_kwargs or {})
        if parallel_strategy == "ddp":
            options.setdefault("find_unused_parameters", session.find_unused_parameters)
        return prepare_model(model, move_to_device, parallel_strategy, options)

    patching.replace(module, "prepare_model", prepare)


def _patch_lightning(module: ModuleType) -> None:
    # The trial swaps Ray's strategy for its own and reports by itself. Ray's check would refuse
    # that, and its callback would start a cluster just to name a folder.
    patching.replace(module, "prepare_trainer", lambda trainer: trainer)
    callback = patching.require(module, "RayTrainReportCallback")
    patching.replace(callback, "__init__", lambda self, *args, **kwargs: None)
