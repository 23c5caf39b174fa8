"""Turns a command's calls of MLflow and TensorBoard into reports."""

from collections.abc import Callable, Mapping
from inspect import signature
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.trial.integrations.logs import current_logs
from sweep.trial.session import current_trial

Method = Callable[..., Any]
Row = tuple[Mapping[str, Any], Any]  # values by name, and the tracker's own step
Reader = Callable[[dict[str, Any]], Row]  # takes a call's arguments by name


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
        patching.wrap(kind, name, hearing("mlflow" if mlflow else "tensorboard", read))


def hearing(source: str, read: Reader) -> Method:
    """Build a wrapper that hears rank 0's calls, as most scripts log on no other."""

    def wrapper(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        if current_trial().rank or not (logs := current_logs()):
            return wrapped(*args, **kwargs)
        with logs.hearing(source, *read(signature(wrapped).bind(*args, **kwargs).arguments)):
            return wrapped(*args, **kwargs)

    return wrapper
