"""Gives a Trainer the trial's accelerator, devices and strategy, so that it starts no process."""

import os
from collections.abc import Mapping, Sized
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from sweep.errors import UsageError
from sweep.integrations.lightning import private
from sweep.trial.session import CurrentTrial, Session

UNUSED = "find_unused_parameters"


def placement(
    pl: ModuleType, session: Session, given: Mapping[str, Any], *, apart: bool
) -> dict[str, Any]:
    trial = replace(session.trial, world_size=1, local_world_size=1) if apart else session.trial
    if session.mode == "single":
        _refuse_several_processes(given)
    grouped = trial.world_size > 1 or (not apart and is_sharded(given.get("strategy")))
    kind, _, index = trial.device.partition(":")
    return {
        "accelerator": kind,
        "devices": [int(index or 0)] if kind == "cuda" else trial.local_world_size,
        "num_nodes": trial.world_size // trial.local_world_size,
        "strategy": _parallel(pl, session, given) if grouped else "auto",
    }


def plugins(pl: ModuleType, session: Session) -> list[Any]:
    """Build a cluster environment, so that Lightning looks for no Slurm, MPI or torchrun."""
    base = import_module(f"{pl.__name__}.plugins.environments").ClusterEnvironment
    return [type("SweepEnvironment", (_Environment, base), {})(session.trial)]


def chose_unused_parameters(strategy: Any) -> bool:
    return UNUSED in private.ddp_options(strategy) and not hasattr(strategy, "sweep_chose_unused")


def is_sharded(strategy: Any) -> bool:
    if isinstance(strategy, str):
        return strategy.lower().startswith(("fsdp", "deepspeed"))
    return named(strategy, "FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy")


def named(value: Any, *names: str) -> bool:
    """`isinstance` by name, for classes of either Lightning package or of Ray."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def _parallel(pl: ModuleType, session: Session, given: Mapping[str, Any]) -> Any:
    import torch

    strategy = given.get("strategy") or "auto"
    if named(strategy, "RayDDPStrategy"):
        options = private.ddp_options(strategy)
        strategy = pl.strategies.DDPStrategy(timeout=private.timeout(strategy), **options)
    elif strategy in ("auto", "single_device") or named(strategy, "SingleDeviceStrategy"):
        strategy = pl.strategies.DDPStrategy()
    elif isinstance(strategy, str):
        known = getattr(pl.strategies, "StrategyRegistry", None) or pl.strategies.STRATEGY_REGISTRY
        if strategy.lower() not in known:
            raise UsageError(f"Lightning has no strategy {strategy!r}. Use strategy=auto.")
        strategy = known.get(strategy.lower())
    if isinstance(strategy, pl.strategies.DDPStrategy) and not chose_unused_parameters(strategy):
        private.set_ddp_option(strategy, UNUSED, session.find_unused_parameters)
        strategy.sweep_chose_unused = True
    if timeout := private.timeout(strategy):  # Lightning applies it only to a group that it forms
        private.set_group_timeout(timeout)
    strategy.parallel_devices = [torch.device(d) for d in _node_devices(session.trial, strategy)]
    strategy.accelerator = strategy.cluster_environment = None
    return strategy


def _node_devices(trial: CurrentTrial, strategy: Any) -> list[str]:
    """List a device for each rank on the node. Lightning takes its own from it by local rank."""
    if trial.device == f"cuda:{trial.local_rank}":
        return [f"cuda:{rank}" for rank in range(trial.local_world_size)]
    if trial.device != "cpu" and named(strategy, "DeepSpeedStrategy"):
        raise UsageError(
            "DeepSpeed needs each worker on the GPU of its local rank, but local rank "
            f"{trial.local_rank} has {trial.device}.\nGive each worker one GPU:  resources.gpus=1"
        )
    return [trial.device] * trial.local_world_size


def asks_for_several(given: Mapping[str, Any]) -> list[str]:
    """List the arguments by which a Trainer asks for several processes."""
    strategy, devices = given.get("strategy") or "auto", given.get("devices")
    per_node, nodes = _count(devices), given.get("num_nodes") or 1
    asked = []
    if isinstance(strategy, str):
        if strategy.lower().startswith(("ddp", "fsdp", "deepspeed")):
            asked.append(f"strategy={strategy}")
    elif named(strategy, "ParallelStrategy") and not named(strategy, "RayDDPStrategy"):
        asked.append(f"strategy={type(strategy).__name__}")
    if per_node > 1:
        asked.append(f"devices={devices}")
    if nodes > 1:
        asked.append(f"num_nodes={nodes}")
    return asked


def _refuse_several_processes(given: Mapping[str, Any]) -> None:
    if asked := asks_for_several(given):
        per_node, nodes = _count(given.get("devices")), given.get("num_nodes") or 1
        sharded = is_sharded(given.get("strategy"))  # which can offload from a single GPU
        workers = f"resources.workers={max(1 if sharded else 2, per_node * nodes)}"
        spread = " isolation=spread" if nodes > 1 else ""
        raise UsageError(
            f"The task's Trainer or Fabric asks for several processes ({', '.join(asked)}), but in "
            "mode=single a trial is one process.\n"
            f"Give each trial a process group:  mode=torch_trainer {workers}{spread}\n"
            "Train each on one device:         give it strategy=auto, devices=1 and num_nodes=1"
        )


def _count(devices: Any) -> int:
    """Count the devices that Lightning's `devices` names. `auto` and -1 mean the trial's."""
    if isinstance(devices, str):
        if "," in devices:
            return len([part for part in devices.split(",") if part.strip()])
        return int(devices) if devices.strip().isdigit() else 1
    if isinstance(devices, Sized):
        return len(devices)
    return max(1, devices or 1)


class _Environment:
    """Lightning's ClusterEnvironment for processes that exist already."""

    creates_processes_externally = True

    def __init__(self, trial: CurrentTrial) -> None:
        self.trial = trial

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR", "127.0.0.1")

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT", 0))

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self.trial.world_size

    def global_rank(self) -> int:
        return self.trial.rank

    def local_rank(self) -> int:
        return self.trial.local_rank

    def node_rank(self) -> int:
        return self.trial.node_rank

    def set_world_size(self, size: int) -> None:
        """Do nothing: the trial has fixed it."""

    def set_global_rank(self, rank: int) -> None:
        """Do nothing: the trial has fixed it."""
