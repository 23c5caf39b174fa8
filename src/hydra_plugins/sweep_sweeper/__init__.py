"""Registers `hydra/sweeper=sweep`.

Hydra imports this in every program, so the engine loads only on use.
"""

from enum import StrEnum
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, EnumNode, OmegaConf


class SweepSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """Ignore the settings. They are read from the config, where they are still unresolved."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> Any:
        from sweep.cli.sweeper import multirun

        assert self.hydra_context and self.config
        return multirun(self.hydra_context.config_loader, self.task_function, self.config)


_OURS = f"{__name__}.SweepSweeper"
_OPTUNAS = "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper"
# Search files repeat the Optuna sweeper's `_target_`. As an alias of ours, it changes nothing.
Target = StrEnum("Target", {_OURS: _OURS, _OPTUNAS: _OURS})  # type: ignore[misc]
_SAMPLERS = ("TPE", "Random", "Grid", "GP", "CmaEs", "NSGAII", "MOTPE", "QMC")


def _register() -> None:
    store = ConfigStore.instance()
    node = OmegaConf.create(
        {
            "defaults": [{"sampler": None}, "_self_"],
            "_target_": EnumNode(Target, _OURS),
            "_recursive_": False,
        }
    )
    # Open, so that no setting needs a + and a misspelt one gets the sweep's own message.
    OmegaConf.set_struct(node, False)
    store.store(group="hydra/sweeper", name="sweep", node=node, provider="sweep")
    # The options of `override hydra/sweeper/sampler`, unless the Optuna sweeper has its own.
    group = "hydra/sweeper/sampler"
    taken = store.list(group) if "sampler" in store.list("hydra/sweeper") else []
    for kind in _SAMPLERS:
        if f"{kind.lower()}.yaml" not in taken:
            sampler = OmegaConf.create({"_target_": f"optuna.samplers.{kind}Sampler"})
            OmegaConf.set_struct(sampler, False)
            store.store(group=group, name=kind.lower(), node=sampler, provider="sweep")


_register()
