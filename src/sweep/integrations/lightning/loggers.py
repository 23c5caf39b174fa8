"""Lets a resumed trial go on in the runs of its loggers, and find its best checkpoint."""

import csv
from pathlib import Path
from typing import Any

from sweep.integrations.lightning import private
from sweep.integrations.lightning.devices import named

Run = tuple[str, Any, int]  # a logger's class, its version, and the lines of its CSV file
_RESUMABLE = ("CSVLogger", "TensorBoardLogger", "MLFlowLogger", "WandbLogger")


def describe(trainer: Any) -> list[Run]:
    runs = []
    for logger in _resumable(trainer):
        lines = 0
        if named(logger, "CSVLogger"):
            logger.save()
            lines = _table(logger).read_bytes().count(b"\n") if _table(logger).exists() else 0
        runs.append((type(logger).__name__, logger.version, lines))
    return runs


def reopen(trainer: Any, runs: list[Run]) -> None:
    """Point each logger that has no run yet at the one that it had."""
    for logger, (name, version, lines) in zip(_resumable(trainer), runs, strict=False):
        if type(logger).__name__ != name or version is None:
            continue
        private.set_logger_version(logger, version)
        # Opening a CSV logger deletes its file.
        is_closed = lines and trainer.is_global_zero and not private.has_opened_table(logger)
        if is_closed and _table(logger).exists():
            rows = list(csv.DictReader(_table(logger).read_text().splitlines()[:lines]))
            logger.experiment.metrics.extend(rows)
            logger.save()


def lost_best_checkpoint(trainer: Any, old_dir: str, new_dir: Path) -> str | None:
    """Name a ModelCheckpoint's best file that is gone. One that has moved is followed."""
    for callback in trainer.checkpoint_callbacks:
        path = str(getattr(callback, "best_model_path", "") or "")
        if not path or "://" in path or hasattr(callback, "sweep_stand_in"):
            continue
        if Path(path).is_relative_to(old_dir) and not Path(path).exists():
            callback.best_model_path = path = str(new_dir / Path(path).relative_to(old_dir))
        if trainer.strategy.broadcast(not Path(path).exists()):
            return path
    return None


def _resumable(trainer: Any) -> list[Any]:
    return [logger for logger in trainer.loggers if named(logger, *_RESUMABLE)]


def _table(logger: Any) -> Path:
    return Path(logger.log_dir, "metrics.csv")
