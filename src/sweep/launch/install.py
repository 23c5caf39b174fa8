"""Works out how a cloud node installs what this machine runs the sweep with."""

import json
import re
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sweep.config.settings import Settings
from sweep.search.registry import INSTALL_HEBO, resolve_name

PROJECT = "~/project"
_PACKAGE = "hydra-ray-sweep"


def own_package(settings: Settings, launch_dir: str) -> tuple[str, dict[str, str]]:
    """Give pip's argument for sweep from where this machine got it, and what to copy for that."""
    origin = json.loads(metadata.distribution(_PACKAGE).read_text("direct_url.json") or "{}")
    if not origin:
        return "", {}  # by its name, an index would give a stranger's package or none
    extras = f"[{','.join(names)}]" if (names := _extras(settings)) else ""
    url, vcs = urlsplit(origin["url"]), origin.get("vcs_info")
    if url.scheme != "file":
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
        return shlex.quote(f"{_PACKAGE}{extras} @ {source}"), {}
    path = Path(unquote(url.path))
    if path == Path(launch_dir):
        remote, mounts = PROJECT, {}
    else:
        remote = f"~/{path.name if path.is_file() else _PACKAGE}"
        mounts = {remote: str(path)}
    return f"~/{shlex.quote(remote[2:] + extras)}", mounts


def searcher_commands(settings: Settings) -> list[str]:
    """Install hebo if it is the searcher here, or `auto` would be another one there."""
    name = settings.searcher.name
    return [INSTALL_HEBO] if (resolve_name(name) if name == "auto" else name) == "hebo" else []


def _extras(settings: Settings) -> list[str]:
    """List the tracker's extra, and those that are installed here, which the task may need."""
    packages: dict[str, list[str]] = {}
    for line in metadata.requires(_PACKAGE) or []:
        if match := re.match(r"([\w.-]+).*extra == .([\w-]+)", line):
            packages.setdefault(match[2], []).append(match[1])
    return [
        extra
        for extra, names in sorted(packages.items())
        if extra != "hebo" and (extra == settings.tracker.get("name") or all(map(_has, names)))
    ]


def _has(package: str) -> bool:
    return any(metadata.distributions(name=package))
