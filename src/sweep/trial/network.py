"""Tells gloo and NCCL which network interface leads to the other ranks."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

_GLOO, _NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"


def choose_interface(chosen: str | None, address: str) -> None:
    """Impose `chosen`. Without it, take the interface that has `address`, unless the user set one.

    Left alone, gloo listens where the host's name points, which on Debian is 127.0.1.1.
    """
    if chosen:
        os.environ[_GLOO] = os.environ[_NCCL] = chosen
        return
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in addresses):
            os.environ.setdefault(_GLOO, name)
            if not address.startswith("127.") and not _in_nccl_file():
                os.environ.setdefault(_NCCL, f"={name}")  # without "=", eth1 matches eth10
            return


def _in_nccl_file() -> bool:
    """Say whether NCCL's own files name an interface. A variable would override them."""
    for path in (os.environ.get("NCCL_CONF_FILE", "~/.nccl.conf"), "/etc/nccl.conf"):
        with suppress(OSError):
            if re.search(f"(?m)^{_NCCL}=".encode(), Path(os.path.expanduser(path)).read_bytes()):
                return True
    return False
