"""Gives an Accelerator the trial's device and ranks, and turns what it logs into reports."""

import os
from collections.abc import Callable
from inspect import signature
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.lightning import private
from sweep.integrations.logs import current_logs, mapping_in, recorder
from sweep.trial.session import active_session

Method = Callable[..., Any]
_SHARDED = ("FSDP", "DEEPSPEED", "MEGATRON_LM")


def apply(module: ModuleType) -> None:
    patching.wrap(module.PartialState, "__init__", _place)
    patching.wrap(module.Accelerator, "prepare_model", _prepare_model)
    wrapper = recorder(
        "accelerate", mapping_in("values"), every_rank=True, names=("values", "step")
    )
    patching.wrap(module.Accelerator, "log", wrapper)


def name_device() -> None:
    """Tell Accelerate of a rank's device, unless it would take that itself, by the local rank."""
    if not (session := active_session()) or (trial := session.trial).world_size == 1:
        return
    if trial.device == "cpu":  # it would take such ranks for separate runs
        os.environ["ACCELERATE_USE_CPU"] = "true"
    elif trial.device != f"cuda:{trial.local_rank}":
        import torch

        # It makes no named device current, and would still give DDP the local rank's.
        torch.cuda.set_device(os.environ.setdefault("ACCELERATE_TORCH_DEVICE", trial.device))
        os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"


def _place(wrapped: Method, _: Any, args: Any, kwargs: Any) -> None:
    name_device()
    if active_session() and os.environ.get("ACCELERATE_USE_CPU") == "true":
        args, kwargs = (), kwargs | {"cpu": True}
    if active_session() and (timeout := kwargs.get("timeout")):
        private.set_group_timeout(timeout)  # it applies one only to a group that it forms
    wrapped(*args, **kwargs)


def _prepare_model(wrapped: Method, accelerator: Any, args: Any, kwargs: Any) -> Any:
    session, logs = active_session(), current_logs()
    if session and session.find_unused_parameters and accelerator.ddp_handler is None:
        from accelerate import DistributedDataParallelKwargs

        accelerator.ddp_handler = DistributedDataParallelKwargs(find_unused_parameters=True)
    if session and logs and session.fit is None and accelerator.distributed_type not in _SHARDED:
        given = signature(wrapped).bind(*args, **kwargs).arguments
        logs.keep(given["model"], trains=not given.get("evaluation_mode"))
    return wrapped(*args, **kwargs)
