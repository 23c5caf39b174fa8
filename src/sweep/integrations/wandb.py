"""Turns a command's calls of `wandb.log` into reports, and gives a W&B script its point."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

import wrapt

from sweep import patching
from sweep.config import files
from sweep.integrations.logs import hearing, mapping_in
from sweep.trial.session import active_session

POINT_FILE = "WANDB_SWEEP_PARAM_PATH"  # as W&B's own agent names it
Method = Callable[..., Any]


def apply(wandb: ModuleType) -> None:
    def init(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        if not (session := active_session()):
            return wrapped(*args, **kwargs)
        disabled = kwargs | {"mode": "disabled"}
        try:
            run = wrapped(*args, **kwargs if _point() is None else disabled)
        except wandb.errors.UsageError as error:
            if "login" not in str(error):
                raise
            print("W&B has no login here, so this run is sent nowhere.", file=sys.stderr)
            run = wrapped(*args, **disabled)
        if not isinstance(run.log, wrapt.FunctionWrapper):  # `init` may give the same run again
            _adopt(run, kwargs.get("config"))
            summary = run.summary
            if isinstance(summary, dict):  # a live run's would ask W&B's service
                session.summaries.append(summary)
        if wandb.run is run:
            wandb.log = run.log  # type: ignore[attr-defined]
        return run

    def login(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        return True if active_session() and _point() is not None else wrapped(*args, **kwargs)

    patching.wrap(wandb, "init", init)
    patching.wrap(wandb, "login", login)


def _adopt(run: Any, defaults: Any) -> None:
    run.log = wrapt.FunctionWrapper(run.log, hearing("wandb", mapping_in("data")))
    if point := _point():
        # A disabled run neither merges nested defaults with the point, nor keeps the script off it.
        with suppress(TypeError, ValueError):
            nested = {k: v for k, v in dict(defaults).items() if isinstance(v, dict) and k in point}
            run.config.update(nested, allow_val_change=True)
        patching.require(run.config, "merge_locked")(point, "sweep", True)


def _point() -> dict[str, Any] | None:
    if not (path := os.environ.get(POINT_FILE)):
        return None
    with open(path, encoding="utf-8") as file:
        return {name: entry["value"] for name, entry in files.undump(file.read()).items()}
