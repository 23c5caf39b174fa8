"""Turns a command's calls of MLflow and TensorBoard into reports."""

import os
from collections import defaultdict
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.errors import UsageError
from sweep.integrations.logs import Reader, Row, numbers_in, recorder
from sweep.trial.session import active_session

_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "dev", "test")
_logged: set[tuple[Any, ...]] = set()  # MLflow logs a run's metrics again for each of its models
_writers: set[str] = set()  # the splits whose writers have given the sweep's metric


def _batch(given: dict[str, Any]) -> list[Row]:
    """Give a row for each step. Autologging sends several at once."""
    rows: dict[int, dict[str, float]] = defaultdict(dict)
    for metric in given.get("metrics") or ():
        if (entry := (metric.key, metric.timestamp, metric.step, metric.value)) not in _logged:
            _logged.add(entry)
            rows[metric.step][metric.key] = metric.value
    return [(rows[step], step or None) for step in sorted(rows)]


def _scalars(given: dict[str, Any], values: dict[str, Any]) -> list[Row]:
    """Name a value by its writer too, where each split has one, as under Keras."""
    folder = getattr(given["self"], "log_dir", None) or getattr(given["self"], "logdir", "")
    split = os.path.basename(os.path.normpath(folder))
    if split in _SPLITS and (session := active_session()):
        values = numbers_in(values)
        _writers.update([split] * (session.awaited in values))
        if len(_writers) > 1:
            names = " or ".join(
                f"sweep.metric={each}/{session.awaited}" for each in sorted(_writers)
            )
            raise UsageError(
                f"Several TensorBoard writers log {session.awaited}. Say which one counts, in a "
                f"new sweep: {names}"
            )
        values |= {f"{split}/{name}": value for name, value in values.items()}
    return [(values, given.get("global_step"))]


# MLflow's functions call its client, which gives step 0 to those that name none.
_MLFLOW: dict[str, Reader] = {
    "log_metric": lambda given: [({given["key"]: given["value"]}, given.get("step") or None)],
    "log_batch": _batch,
}
_TENSORBOARD: dict[str, Reader] = {
    "add_scalar": lambda given: _scalars(given, {given["tag"]: given["scalar_value"]}),
    "add_scalars": lambda given: _scalars(given, {given["main_tag"]: given["tag_scalar_dict"]}),
}


def apply(module: ModuleType) -> None:
    mlflow = module.__name__.startswith("mlflow")
    kind = module.MlflowClient if mlflow else module.SummaryWriter
    for name, read in (_MLFLOW if mlflow else _TENSORBOARD).items():
        patching.wrap(kind, name, recorder("mlflow" if mlflow else "tensorboard", read))
