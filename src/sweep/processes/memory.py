"""Reads how much memory processes hold, and how many the kernel has killed for it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def held_by(pids: Iterable[int]) -> int:
    """Add up the resident bytes of these processes, without mapped files."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            info = psutil.Process(pid).memory_info()
            total += info.rss - getattr(info, "shared", 0)
    return total


def oom_kills(root: Path = Path("/")) -> int:
    """Count the kills for memory in this process's cgroup. 0 where there is no such count."""
    with suppress(OSError):
        groups = (root / "proc/self/cgroup").read_text()
        mount, name = root / "sys/fs/cgroup/memory", "memory.oom_control"
        if not (group := re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:/(.*)", groups, re.MULTILINE)):
            mount, name = root / "sys/fs/cgroup", "memory.events"
            group = re.search(r"^0::/(.*)", groups, re.MULTILINE)
        # A container may see its own group as the mount's root, and a leaf may count nothing.
        path = Path(group[1] if group else "")
        files = [mount / part / name for part in (path, *path.parents)]
        if path == Path():  # the host's root group has no file of its own
            files.append(root / "proc/vmstat")
        for file in filter(Path.exists, files):
            if count := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
                return int(count[1])
    return 0
