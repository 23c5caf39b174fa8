"""Lets a task written for Ray Train run in either mode, by answering its calls from the trial.

Nothing here imports Ray: each patch waits until the task does.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from wrapt import register_post_import_hook

from sweep.trial.session import Session


def install(session: Session) -> None:
    register_post_import_hook(lambda train: _patch_train(train, session), "ray.train")
    register_post_import_hook(lambda module: _patch_torch(module, session), "ray.train.torch")
    register_post_import_hook(_patch_lightning, "ray.train.lightning")


def _patch_train(train: Any, session: Session) -> None:
    trial = session.trial

    def report(metrics: Mapping[str, Any], checkpoint: Any = None, *_: Any, **__: Any) -> None:
        with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
            session.report(metrics, Path(folder) if folder else None)

    train.report = report
    train.get_checkpoint = lambda: (
        train.Checkpoint.from_directory(trial.checkpoint) if trial.checkpoint else None
    )
    if session.mode == "single":
        context = SimpleNamespace(
            get_experiment_name=lambda: f"trial-{trial.number}",
            get_world_size=lambda: 1,
            get_local_world_size=lambda: 1,
            get_world_rank=lambda: 0,
            get_local_rank=lambda: 0,
            get_node_rank=lambda: 0,
        )
        train.get_context = lambda: context


def _patch_torch(module: Any, session: Session) -> None:
    import torch

    device = torch.device(session.trial.device)
    module.get_device, module.get_devices = lambda: device, lambda: [device]
    prepare_model = module.prepare_model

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

    module.prepare_model = prepare


def _patch_lightning(module: ModuleType) -> None:
    # The trial swaps Ray's strategy for its own and reports by itself. Ray's check would refuse
    # that, and its callback would start a cluster just to name a folder.
    vars(module)["prepare_trainer"] = lambda trainer: trainer
    module.RayTrainReportCallback.__init__ = lambda self, *args, **kwargs: None
