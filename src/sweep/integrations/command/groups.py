"""Watches the process groups that a script forms itself: their port, and their ranks' output."""

import errno
import fcntl
import os
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from sweep import patching
from sweep.integrations.command import standalone


def install(attempt: str) -> None:
    """`attempt` is a name that all processes of this attempt have, and no others."""
    given = os.environ.get("MASTER_PORT")  # by sweep or by a launcher, and so free

    def apply(distributed: ModuleType) -> None:
        def init(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
            method = kwargs.get("init_method") or (args[1:] or [None])[0] or "env://"
            named = re.match(r"tcp://.*:(\d+)", method)
            port = named[1] if named else os.environ.get("MASTER_PORT", "")
            if port.isdigit() and port != given and (named or method == "env://"):
                claim_port(port, attempt)
            result = wrapped(*args, **kwargs)
            standalone.divert_output(distributed.get_rank())
            return result

        if distributed.is_available():
            patching.wrap(distributed, "init_process_group", init)

    register_post_import_hook(apply, "torch.distributed")


def claim_port(port: str, attempt: str) -> None:
    """Fail if another trial's ranks meet on this port, since this rank would join their group."""
    path, flags = (
        f"/tmp/sweep-port-{os.getuid()}-{port}.lock",
        os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW,
    )
    try:
        file = os.open(path, flags, 0o600)  # never closed: its locks end with the process
        fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)  # byte 0 guards this step; holders share byte 1
    except OSError:
        return
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1)
        os.ftruncate(file, os.pwrite(file, attempt.encode(), 0))
    except OSError:
        if os.pread(file, 4096, 0) != attempt.encode():
            os.close(file)
            text = f"Address already in use: another trial's ranks meet on port {port}"
            raise OSError(errno.EADDRINUSE, text) from None
    fcntl.lockf(file, fcntl.LOCK_SH, 1, 1)
    fcntl.lockf(file, fcntl.LOCK_UN, 1, 0)
