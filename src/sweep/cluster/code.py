"""Gets the launch folder's code to nodes that do not have it."""

import json
import os
import sys
import time
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from sweep.errors import UsageError
from sweep.record.storage import JOURNAL

_MANIFEST = ".sweep-shipped.json"
_IGNORE_FILES = (".gitignore", ".rayignore")

# Read before the user's files, so that a `!pattern` there brings any of it back.
_LEFT_OUT = """
    .git .hg .*_cache/ __pycache__/ .ipynb_checkpoints/ node_modules/ .env .ranks-*
    .ssh/ .aws/ .ray/ .cache/ .netrc
    /sweeps/ /outputs/ /multirun/ lightning_logs/ /wandb/ /mlruns/
    *.ckpt *.pt *.pth *.safetensors *.onnx *.npy *.npz *.h5 *.hdf5 *.parquet *.arrow *.tfrecord
    *.wav *.flac *.mp3 *.ogg *.mp4 *.jpg *.jpeg *.png *.zip *.tar *.tgz *.gz
"""
_DATA_FOLDERS = ("data", "datasets")  # from these only code is sent, as they may be packages
_CODE = (".py", ".yaml")

_Rules = list[tuple[Path, GitIgnoreSpec]]


@cache
def code_dir(launch_dir: str) -> str:
    """Find the code in a Ray worker: the launch folder if it is here, else the shipped copy."""
    shipped = next((entry for entry in sys.path if is_ray_copy(entry)), None)
    if shipped is None:
        return launch_dir if os.path.isdir(launch_dir) else os.getcwd()
    return launch_dir if holds_same_code(Path(launch_dir), Path(shipped)) else shipped


def is_ray_copy(path: str) -> bool:
    """Whether the path lies in a working folder that Ray unpacked, and will delete."""
    return "working_dir_files" in Path(path).parts


def holds_same_code(folder: Path, shipped: Path) -> bool:
    """Say whether a node's folder holds the code that was shipped.

    A folder of the same name may be a stale copy. An edit since shipping is the user's own.
    """
    if not folder.is_dir():
        return False
    if not (shipped / _MANIFEST).exists():
        return True
    manifest = json.loads((shipped / _MANIFEST).read_text())
    try:
        for name, changed in manifest["files"].items():
            here = (folder / name).stat().st_mtime
            current = here == changed or here > manifest["time"]
            if not current and (folder / name).read_bytes() != (shipped / name).read_bytes():
                return False
    except OSError:
        return False
    return True


def pack(folder: Path, archive: Path, limit: int, sweep_dir: str = "") -> None:
    """Write the folder's code to a zip file that Ray takes as a working folder."""
    started = time.time()
    files = {path.relative_to(folder).as_posix(): path.stat() for path in select(folder, sweep_dir)}
    total = sum(stat.st_size for stat in files.values())
    if total > limit:
        largest = sorted(files, key=lambda name: -files[name].st_size)[:5]
        raise UsageError(
            f"The code in {folder} is {_megabytes(total)}, but cluster.max_code_size is "
            f"{_megabytes(limit)}. Its largest files:\n"
            + "".join(f"  {_megabytes(files[name].st_size):>10}  {name}\n" for name in largest)
            + "List what trials do not need in .gitignore or .rayignore, or\n"
            f"raise the limit:                            cluster.max_code_size={total}\n"
            "send nothing, as every node has the folder: cluster.max_code_size=0"
        )
    changed = {name: stat.st_mtime for name, stat in files.items()}
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as out:
        out.writestr(_MANIFEST, json.dumps({"time": started, "files": changed}))
        for name in files:
            out.write(folder / name, name)


def select(folder: Path, sweep_dir: str = "") -> Iterator[Path]:
    """List the folder's files, less ignored ones, data, virtual environments and sweep folders."""
    rules = [(folder, GitIgnoreSpec.from_lines(_LEFT_OUT.split()))]
    repository = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder)
    above = [p for p in reversed(folder.parents) if p.is_relative_to(repository)]
    inherited = [rule for parent in above for rule in _rules_in(parent)]
    if not _ignored(folder, inherited):  # else they would leave out everything
        rules += inherited
    return _walk(folder, rules, {Path(sweep_dir).resolve()} if sweep_dir else set())


def _walk(folder: Path, rules: _Rules, closed: set[Path]) -> Iterator[Path]:
    rules = rules + _rules_in(folder)
    closed = closed | {folder.resolve()}  # links may form a loop
    for path in sorted(folder.iterdir()):
        ignored = _ignored(path, rules)
        if ignored or not os.access(path, os.R_OK) or path.name == _MANIFEST:
            continue
        if path.is_file():
            top = path.relative_to(rules[0][0]).parts[0]
            if ignored is False or top not in _DATA_FOLDERS or path.suffix in _CODE:
                yield path
        elif path.is_dir() and path.resolve() not in closed and not _is_generated(path):
            yield from _walk(path, rules, closed)


def _is_generated(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta", JOURNAL))


def _rules_in(folder: Path) -> _Rules:
    rules = []
    for name in _IGNORE_FILES:
        if (folder / name).is_file():
            lines = (folder / name).read_text("utf-8-sig", errors="replace").splitlines()
            rules.append((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))))
    return rules


def _is_pattern(line: str) -> bool:
    """Say whether a line is a valid pattern. Git skips one that is not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _ignored(path: Path, rules: _Rules) -> bool | None:
    """Say whether the rules leave a path out, or give None if none of them speaks of it."""
    slash = "/" if path.is_dir() else ""
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return None


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MB"
