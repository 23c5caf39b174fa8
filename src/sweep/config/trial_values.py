"""Holds what `${sweep:trial}`, `${sweep:seed}` and `${sweep:trial_dir}` stand for."""

import os
from typing import Any

from sweep.errors import UsageError

NAMES = ("trial", "seed", "trial_dir")
_values: dict[str, Any] = {}


def set_trial(number: int = 0, seed: int = 0, folder: object = None) -> None:
    """Name this process's trial. Outside one, the values are those of `current_trial()`."""
    _values.update(trial=number, seed=seed, trial_dir=folder and str(folder))


def value(name: str) -> Any:
    if name not in NAMES:
        known = ", ".join(f"${{sweep:{each}}}" for each in NAMES)
        raise UsageError(f"There is no ${{sweep:{name}}}. There are {known}.")
    return _values.get(name) or (os.getcwd() if name == "trial_dir" else 0)
