"""Hyperparameter sweeps for PyTorch and Lightning, configured with Hydra, run on Ray Tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sweep.processes import cuda as _cuda

if TYPE_CHECKING:
    from sweep import tune
    from sweep.api import Result, load, run
    from sweep.errors import SweepError, UsageError
    from sweep.trial.session import current_trial, report

__all__ = ["Result", "SweepError", "UsageError", "current_trial", "load", "report", "run", "tune"]

# Loaded on use, so that `import sweep` costs a training script nothing.
_HOMES = {
    "Result": "sweep.api",
    "load": "sweep.api",
    "run": "sweep.api",
    "SweepError": "sweep.errors",
    "UsageError": "sweep.errors",
    "current_trial": "sweep.trial.session",
    "report": "sweep.trial.session",
}

_cuda.name_rocm_devices()  # before anything imports Ray


def __getattr__(name: str) -> Any:
    if name == "tune":
        return import_module("sweep.tune")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'sweep' has no attribute {name!r}")
