"""Adapts a Trainer's arguments to the trial."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep.integrations.lightning import devices, private
from sweep.trial.session import CurrentTrial, Session


def for_trial(
    pl: ModuleType, session: Session, given: Mapping[str, Any], *, apart: bool
) -> dict[str, Any]:
    """Adapt the arguments. A Trainer that is `apart` runs on this rank alone."""
    callbacks = [c for c in _listed(given.get("callbacks")) if not _dropped(pl, c)]

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    wants_default_checkpoint = given.get("enable_checkpointing") is not False and not (
        has(pl.callbacks.Checkpoint) or given.get("barebones")
    )
    if wants_default_checkpoint:
        stand_in = pl.callbacks.ModelCheckpoint(save_top_k=0)
        stand_in.sweep_stand_in = True
        callbacks.append(stand_in)
    return {
        **given,
        **devices.placement(pl, session, given, apart=apart),
        "plugins": [*kept_plugins(given), *devices.plugins(pl, session)],
        "callbacks": callbacks,
        "default_root_dir": given.get("default_root_dir") or session.trial.dir,
        "enable_progress_bar": has(pl.callbacks.ProgressBar),
        "enable_model_summary": False,
    }


def finish(pl: ModuleType, trainer: Any, given: Mapping[str, Any], version: int | str) -> None:
    """Complete a Trainer, and give its default logger this version."""
    private.forbid_launching(trainer.strategy)
    default_logger = given.get("logger") in (None, True) and not given.get("default_root_dir")
    if default_logger and type(trainer.logger) is pl.loggers.TensorBoardLogger:
        # One folder for all attempts: a ModelCheckpoint forgets its best score if its folder moves.
        trainer.logger = pl.loggers.TensorBoardLogger(trainer.default_root_dir, version=version)


def allow_saving_config_again(trainer: Any, trial: CurrentTrial) -> None:
    """Let LightningCLI replace the config that an earlier attempt of this trial saved."""
    for callback in trainer.callbacks:
        if devices.named(callback, "SaveConfigCallback"):
            root = trainer.loggers[0].save_dir if trainer.loggers else trainer.default_root_dir
            if vars(trial)["checkpoint"] or Path(root or ".").absolute().is_relative_to(trial.dir):
                callback.overwrite = True


def checkpoint_stand_in(trainer: Any) -> Any:
    """Find the stand-in for the default ModelCheckpoint. It writes nothing, but names a file."""
    return next((c for c in trainer.callbacks if hasattr(c, "sweep_stand_in")), None)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) else [value]


def _dropped(pl: ModuleType, callback: Any) -> bool:
    """Whether to drop it. Stock displays flood the console; Ray's reporter counts steps twice."""
    stock = ("TQDMProgressBar", "RichProgressBar", "ModelSummary", "RichModelSummary")
    return type(callback) in [getattr(pl.callbacks, name) for name in stock] or devices.named(
        callback, "RayTrainReportCallback"
    )


def kept_plugins(given: Mapping[str, Any]) -> list[Any]:
    kept = []
    for plugin in _listed(given.get("plugins")):
        if devices.named(plugin, "AsyncCheckpointIO"):
            plugin = plugin.checkpoint_io  # a checkpoint must be whole when it is reported
        if plugin is not None and not devices.named(
            plugin, "ClusterEnvironment", "RayLightningEnvironment"
        ):
            kept.append(plugin)
    return kept
