"""Reads how much memory is held and left, and how many processes the kernel has killed for it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_ACCOUNTS = (  # of cgroups v2 and v1: two files, and the prefix of the totals in memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def held_by(pids: Iterable[int]) -> int:
    """Add up the resident bytes of these processes, without mapped files."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            info = psutil.Process(pid).memory_info()
            total += info.rss - getattr(info, "shared", 0)
    return total


def available(root: Path = Path("/")) -> int:
    """Give the bytes that this process can still take, from the host and within its cgroups."""
    rooms = [psutil.virtual_memory().available]
    for group in _cgroups(root):
        for limit, usage, prefix in _ACCOUNTS:
            with suppress(OSError, ValueError):  # the other version's files, or a limit of "max"
                room = int((group / limit).read_text()) - int((group / usage).read_text())
                stat = (group / "memory.stat").read_text()
                cache = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", stat, re.MULTILINE)
                rooms.append(room + sum(map(int, cache)))  # the kernel drops it before it kills
    return max(0, min(rooms))


def oom_kills(root: Path = Path("/")) -> int:
    """Count the kills for memory in this process's cgroup. 0 where there is no such count."""
    groups = _cgroups(root)
    files = [group / name for group in groups for name in ("memory.events", "memory.oom_control")]
    if len(groups) == 1:  # the host's root group has no file of its own
        files.append(root / "proc/vmstat")
    for file in files:
        with suppress(OSError):
            if count := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
                return int(count[1])
    return 0


def _cgroups(root: Path) -> list[Path]:
    """List the folders of this process's memory cgroup and of those above it.

    A container may see its own group as the mount's root, and a leaf may count nothing.
    """
    try:
        groups = (root / "proc/self/cgroup").read_text()
    except OSError:
        return []
    mount = root / "sys/fs/cgroup/memory"
    if not (group := re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:/(.*)", groups, re.MULTILINE)):
        mount, group = mount.parent, re.search(r"^0::/(.*)", groups, re.MULTILINE)
    path = Path(group[1] if group else "")
    return [mount / part for part in (path, *path.parents)]
