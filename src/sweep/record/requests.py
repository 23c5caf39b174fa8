"""Requests to a sweep's driver. Each is a small file, as only the driver writes the journal."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, Literal

from sweep.record.folder import Folder

REQUESTS = "requests"


@dataclass(frozen=True)
class Request:
    kind: Literal["stop", "add"]
    trial: int | None = None  # to stop; None: the whole sweep
    params: dict[str, Any] = field(default_factory=dict)  # to add

    @property
    def ends_sweep(self) -> bool:
        return self.kind == "stop" and self.trial is None


def open_inbox(folder: Folder) -> None:
    """Make the requests' folder. NFS would remember for a minute that a look had not found it."""
    if folder.is_local:
        with suppress(OSError):  # `send` makes it too, and says what is wrong
            os.mkdir(folder.uri(REQUESTS))


def send(folder: Folder, request: Request) -> str:
    name = f"{time.time_ns()}-{token_hex(4)}.json"
    folder.write_bytes(f"{REQUESTS}/{name}", json.dumps(asdict(request)).encode())
    return name


def pending(folder: Folder) -> dict[str, Request]:
    """Read the requests by name, the oldest first. Any other file there is left alone."""
    found = {}
    for name in folder.list(REQUESTS):
        with suppress(FileNotFoundError, ValueError, TypeError):
            if name.endswith(".json"):
                found[name] = Request(**json.loads(folder.read_bytes(f"{REQUESTS}/{name}")))
    return found


def discard(folder: Folder, name: str) -> None:
    folder.remove(f"{REQUESTS}/{name}")
