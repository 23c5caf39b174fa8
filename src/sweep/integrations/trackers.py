"""Turns a command's calls of MLflow and TensorBoard into reports."""

from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.logs import Reader, Row, recorder


def _batch(given: dict[str, Any]) -> Row:
    metrics = given.get("metrics") or ()
    return {m.key: m.value for m in metrics}, max((m.step for m in metrics), default=None) or None


# MLflow's functions call its client, which gives step 0 to those that name none.
_MLFLOW: dict[str, Reader] = {
    "log_metric": lambda given: ({given["key"]: given["value"]}, given.get("step") or None),
    "log_batch": _batch,
}
_TENSORBOARD: dict[str, Reader] = {
    "add_scalar": lambda given: ({given["tag"]: given["scalar_value"]}, given.get("global_step")),
    "add_scalars": lambda given: (
        {given["main_tag"]: given["tag_scalar_dict"]},
        given.get("global_step"),
    ),
}


def apply(module: ModuleType) -> None:
    mlflow = module.__name__.startswith("mlflow")
    kind = module.MlflowClient if mlflow else module.SummaryWriter
    for name, read in (_MLFLOW if mlflow else _TENSORBOARD).items():
        patching.wrap(kind, name, recorder("mlflow" if mlflow else "tensorboard", read))
