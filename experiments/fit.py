"""A ready task for any Lightning model that a config can describe."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig

from sweep.errors import UsageError


def fit(cfg: DictConfig) -> None:
    """Build `cfg.model`, and `cfg.data` and `cfg.trainer` if they are there, and fit.

    `data` is a LightningDataModule, or a mapping with a `train` and an optional `val` loader.
    `trainer` holds the Trainer's arguments, with a `_target_` only for a class of your own.
    """
    if not (isinstance(cfg.get("model"), DictConfig) and "_target_" in cfg.model):
        raise UsageError(
            "sweep.experiments.fit.fit builds a LightningModule from the config, but "
            "model._target_ is not set.\nName its class:  +model._target_=my_package.MyModel"
        )
    model = _build(cfg, "model")
    lightning = _package_of(model, cfg.model._target_)
    data = _build(cfg, "data")
    trainer = _build(cfg, "trainer") or {}
    if isinstance(trainer, Mapping):
        trainer = lightning.Trainer(**trainer)
    if not isinstance(data, Mapping):
        trainer.fit(model, data)
    elif "train" in data:
        trainer.fit(model, data["train"], data.get("val"))
    else:
        raise UsageError(
            "data names no LightningDataModule and no loaders. Set data._target_, or describe "
            "DataLoaders under data.train and data.val."
        )


def _build(cfg: DictConfig, key: str) -> Any:
    if not cfg.get(key):
        return None
    if not isinstance(cfg[key], DictConfig):
        raise UsageError(
            f"`{key}` is {cfg[key]!r}, but this task needs a mapping of arguments there."
        )
    try:
        # Plain containers by default: a checkpoint that holds a DictConfig is awkward to load.
        return instantiate(cfg[key], _convert_=cfg[key].get("_convert_", "all"))
    except InstantiationException as error:
        cause = error.__cause__ or error
        # These would fail in every trial. Other errors may belong to this trial's point alone.
        if isinstance(cause, ImportError) or (
            isinstance(cause, TypeError) and "argument" in str(cause)
        ):
            raise UsageError(f"Cannot build `{key}` from the config: {cause}") from None
        raise cause from None


def _package_of(model: Any, target: str) -> Any:
    """Find the Lightning package whose Trainer accepts this model."""
    for kind in type(model).__mro__:
        if kind.__name__ == "LightningModule":
            return import_module(kind.__module__.partition(".core.")[0])
    raise UsageError(
        f"model._target_={target} is not a LightningModule. For plain PyTorch, write a task that "
        "calls sweep.report, and name it with task=."
    )
