"""Registers `hydra/sweeper=sweep`.

Hydra imports this in every program, so the engine loads only on use.
"""

from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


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


def _register() -> None:
    node = OmegaConf.create({"_target_": f"{__name__}.SweepSweeper", "_recursive_": False})
    # Open, so that no setting needs a + and a misspelt one gets the sweep's own message.
    OmegaConf.set_struct(node, False)
    ConfigStore.instance().store(group="hydra/sweeper", name="sweep", node=node, provider="sweep")


_register()
