"""Lets one process of a node at a time run `prepare_data`, as Lightning does among its ranks."""

import fcntl
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from sweep.trial.session import active_session

PATIENCE = 5.0  # seconds
_held = False


def locked(prepare_data: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(prepare_data)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _node_lock():
            return prepare_data(*args, **kwargs)

    return wrapper


@contextmanager
def _node_lock() -> Iterator[None]:
    global _held
    session = active_session()
    # Where a task calls it on every rank, the ranks may wait for each other inside it.
    if session is None or session.trial.local_rank != 0 or _held:
        yield
        return
    path = Path(tempfile.gettempdir(), f"sweep-prepare-data-{os.getuid()}.lock")
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        notice = threading.Timer(PATIENCE, _say_waiting)
        notice.start()
        try:
            fcntl.lockf(file, fcntl.LOCK_EX)  # unlike flock, not kept alive by a forked child
        finally:
            notice.cancel()
            notice.join()
        _held = True
        try:
            yield
        finally:
            _held = False


def _say_waiting() -> None:
    print("Waiting for another trial on this node to finish prepare_data.", file=sys.stderr)
