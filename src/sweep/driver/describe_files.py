"""Says, as part of the plan, which files trials get."""

import os
from collections.abc import Iterable

from sweep.config.job import Job
from sweep.placement.wording import size
from sweep.text import count, printable
from sweep.workdir.snapshot import Snapshot

_MOST_NAMES = 5


def describe_files(job: Job, snapshot: Snapshot) -> str:
    if job.settings.sweep.workdir == "launch":
        return "Files: all trials run in the launch folder."
    below = tuple(f"{path}/" for path in snapshot.shared)
    files = [entry[1] for path, entry in snapshot.files.items() if not path.startswith(below)]
    links = [p for p in snapshot.links if p not in snapshot.shared and not p.startswith(below)]
    parts = {
        "copied": f"{count(len(files), 'file')}, {size(sum(files))}",
        "linked": _names((path for path in links if "/.git/" not in path), snapshot),
        "shared": _names(snapshot.shared, snapshot),
        "empty at first": _names(snapshot.emptied, snapshot),
    }
    lines = [f"  {title}: {text}" for title, text in parts.items() if text]
    return "\n".join(["Files: each trial runs in its own copy of the launch folder.", *lines])


def _names(paths: Iterable[str], snapshot: Snapshot) -> str:
    names = [os.path.relpath(path, snapshot.launch) for path in paths]
    names.sort(key=lambda name: (name.startswith("."), name.count("/"), name))
    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return printable(", ".join(names[:_MOST_NAMES])) + more
