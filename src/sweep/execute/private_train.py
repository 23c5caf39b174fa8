"""Every use of Ray Train's private API, and every patch of its public one.

Ray and torch are imported on use: a fork server needs neither.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from wrapt import register_post_import_hook

from sweep import patching
from sweep.trial.process_group import gather
from sweep.trial.session import Session

# Read by Train in the process that calls `fit`.
TRAIN_VARIABLES = {
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_ENABLE_CONTROLLER_STRUCTURED_LOGGING": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class KeptWorkers:
    """Builds TorchTrainers that take turns on one set of workers, in a placement group's bundles.

    A stock trainer reserves a second group, which Tune does not count, and starts its workers and
    four helper actors anew, each with seconds of imports. Here the controller runs in the caller's
    thread, and no helper is needed, since the ranks do not call Train.
    """

    def __init__(self, group: Any, bundle: dict[str, float]) -> None:
        self._group, self._bundle = group, bundle
        self._workers: list[Any] = []  # by rank
        self._patched = False

    def trainer(
        self, work: Callable[[], None], *, workers: int, use_gpu: bool, name: str, storage: str
    ) -> Any:
        from ray.train.v2._internal.callbacks import DatasetsCallback
        from ray.train.v2._internal.callbacks.placement_group_callback import (
            PlacementGroupCleanerCallback,
        )
        from ray.train.v2._internal.execution.controller import TrainController
        from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
        from ray.train.v2.torch.torch_trainer import TorchTrainer

        @patching.overrides
        class PlacedTorchTrainer(TorchTrainer):
            def _initialize_and_run_controller(self, **options: Any) -> Any:
                options["scaling_policy"] = _placed_policy(self.scaling_config)
                options["callbacks"] = [
                    callback
                    for callback in options["callbacks"]
                    if not isinstance(callback, DatasetsCallback | PlacementGroupCleanerCallback)
                ]
                controller = TrainController(**options)
                asyncio.run(controller.run())
                return controller.get_result()

        if not self._patched:
            self._patch()
        return PlacedTorchTrainer(
            work,
            torch_config=_backend_without_rendezvous(),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=use_gpu, resources_per_worker=self._bundle
            ),
            run_config=RunConfig(
                name=name,
                storage_path=storage,
                failure_config=FailureConfig(controller_failure_limit=0),
            ),
        )

    def call(self, function: Callable[[], Any]) -> list[Any]:
        """Start a function on each worker, and give Ray's references to the results by rank."""
        return [worker.execute_async(function) for worker in self._workers]

    def close(self) -> None:
        import ray

        workers, self._workers = self._workers, []
        for worker in workers:
            ray.kill(worker.actor)

    def _patch(self) -> None:
        import ray
        from ray.train.v2._internal.execution.worker_group import state, worker_group
        from ray.train.v2._internal.execution.worker_group.placement_group_handle import (
            DefaultPlacementGroupHandle,
        )

        @patching.overrides
        class Borrowed(DefaultPlacementGroupHandle):
            def shutdown(self) -> None:
                """Leave the group for Tune to remove."""

        def workers(create: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> list[Any]:
            with suppress(ray.exceptions.RayError):
                if ray.get(self.call(object)):  # all are alive
                    return self._workers
            self.close()
            self._workers = create(*args, **kwargs)
            return self._workers

        group, handle = worker_group.WorkerGroup, Borrowed(self._group)
        no_actor = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=lambda **_: False))
        patching.replace(group, "_create_placement_group", lambda *_, **__: handle)
        patching.replace(group, "_get_worker_runtime_env", lambda *_, **__: {})  # any idle one does
        patching.replace(worker_group, "SynchronizationActor", no_actor)
        for name in ("_shutdown_workers", "_shutdown_sync_actor"):
            patching.replace(state, name, lambda *_, **__: None)
        patching.wrap(group, "_create_workers", workers)
        self._patched = True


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


def _placed_policy(scaling_config: Any) -> Any:
    """Build a scaling policy that asks the autoscaler for nothing."""
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

    @patching.overrides
    class AlreadyPlaced(FixedScalingPolicy):
        def after_controller_start(self, train_run_context: Any) -> None:
            pass

        def _maybe_send_resource_request(self) -> None:
            pass

        def _cancel_resource_request(self) -> None:
            pass

    return AlreadyPlaced(scaling_config)


def answer_train_calls(session: Session) -> None:
    """Let a task written for Ray Train run in either mode. Each patch waits for its import."""
    register_post_import_hook(lambda train: _patch_train(train, session), "ray.train")
    register_post_import_hook(lambda module: _patch_torch(module, session), "ray.train.torch")
    register_post_import_hook(lambda m: _patch_collective(m, session), "ray.train.collective")
    register_post_import_hook(_patch_lightning, "ray.train.lightning")


def _patch_train(train: Any, session: Session) -> None:
    trial = session.trial

    def report(metrics: Mapping[str, Any], checkpoint: Any = None, *_: Any, **__: Any) -> None:
        with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
            session.report(metrics, Path(folder) if folder else None)

    def get_checkpoint() -> Any:
        return train.Checkpoint.from_directory(trial.checkpoint) if trial.checkpoint else None

    context = SimpleNamespace(
        get_experiment_name=lambda: f"trial-{trial.number}",
        get_world_size=lambda: trial.world_size,
        get_local_world_size=lambda: trial.local_world_size,
        get_world_rank=lambda: trial.rank,
        get_local_rank=lambda: trial.local_rank,
        get_node_rank=lambda: trial.node_rank,
    )
    patching.replace(train, "report", report)
    patching.replace(train, "get_checkpoint", get_checkpoint)
    patching.replace(train, "get_context", lambda: context)


def _patch_collective(module: Any, session: Session) -> None:
    def broadcast(data: Any) -> Any:
        return gather(data, session.trial.world_size)[0]

    patching.replace(module, "broadcast_from_rank_zero", broadcast)
    patching.replace(module, "barrier", lambda: broadcast(None))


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
