"""Keeps a working copy's passing path out of the stores that all trials share."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote

from sweep import patching
from sweep.trial.session import active_session
from sweep.workdir.snapshot import is_below


def apply(module: ModuleType) -> None:
    if module.__name__ == "datasets.data_files":
        patching.wrap(module, "resolve_pattern", _data_files)
    elif module.__name__ == "mlflow.utils.uri":
        patching.wrap(module, "resolve_uri_if_local", _artifact_root)
    else:
        patching.wrap(module.SqlAlchemyStore, "__init__", _one_at_a_time)


def _data_files(wrapped: Callable[..., list[str]], _: Any, args: Any, kwargs: Any) -> list[str]:
    """Name a linked file by its original, or each trial would prepare and cache the data again."""
    files, guard = wrapped(*args, **kwargs), (session := active_session()) and session.guard
    if not guard:
        return files
    copy = guard.copy
    linked = (f for f in files if is_below(f, copy.root) and not copy.holds(f))
    originals = {
        file: copy.original(file) for file in linked if os.path.exists(copy.original(file))
    }
    return [originals.get(file, file) for file in files]


def _artifact_root(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """MLflow records it with the experiment, for all later runs."""
    uri, guard = wrapped(*args, **kwargs), (session := active_session()) and session.guard
    if not (guard and uri):
        return uri
    is_url = uri.startswith("file://")
    path = os.path.normpath(unquote(uri.removeprefix("file://")) if is_url else uri)
    if is_below(path, guard.copy.root) and guard.copy.snapshot.shares(guard.copy.original(path)):
        path = guard.copy.original(path)
        return f"file://{quote(path)}" if is_url else path
    return uri


def _one_at_a_time(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
    """Two trials that both find a new database would both create its tables."""
    with Path(tempfile.gettempdir(), f"sweep-mlflow-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wrapped(*args, **kwargs)
