"""Fingerprints the files and variables that a job names, and refuses a resume if they differ."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from sweep.config import paths, tree
from sweep.config.job import Job
from sweep.config.secrets.mask import mask_of
from sweep.config.secrets.names import is_secret
from sweep.config.secrets.places import VARIABLE
from sweep.errors import UsageError
from sweep.record.folder import Folder
from sweep.record.state import SweepState
from sweep.text import resume_command
from sweep.workdir.claims import claims_of
from sweep.workdir.snapshot import is_below

MOST_FILES = 100  # of a folder
PIECES, PIECE = 256, 2**16  # that are read of a named file; of one in a folder, a sixteenth
_SHOWN = 10
_UNSET = "unset"
# By the name of a variable or a key: what says where or as whom a job runs.
_NO_BEARING = re.compile(
    r"(?i)(^|[._-])(user(name)?|home"
    r"|host(name)?|port|addr|url|uri|endpoint|rank|job_?(id|name)|run_(id|name)|entity|project"
    r"|(tmp|temp|scratch|cache|logs?)(_?(dir|path|root))?|visible_devices)$"
    r"|^(slurm|pbs|lsb|sge|wandb|mlflow|comet|aws|ray|nccl)_"
)
_QUOTED = re.compile(r"""["'](?!/(?:dev|proc|sys)\b)([\w./~-]{2,200})["']""")
_INPUT = re.compile(r"(?i)data|train|val|model|ckpt|checkpoint|weights")
_NO_INPUT = re.compile(r"(^|/)(\.|__pycache__)|\.(log|lock|pyc)$|cache|tfevents")


class _Input(NamedTuple):
    key: str
    digest: str
    path: str = ""


def fingerprints(job: Job, state: SweepState, folder: Folder) -> dict[str, str]:
    """Give them by name, after checking them against those that the sweep has recorded."""
    before = state.driver.inputs if state.drivers else {}
    now = dict(_variables(job)) | dict(_files(job, before))
    if not before or not any(trial.reports or trial.score is not None for trial in state.trials):
        return {name: each.digest for name, each in now.items() if each.digest}
    neutral, claims = job.settings.sweep.neutral_keys, claims_of(folder)
    faults = {}
    for name, digest in before.items():
        if (each := now.get(name)) is None or each.digest == digest:
            continue
        free = any(tree.is_under(each.key, k) or is_below(name, k) for k in neutral)
        if not (free or (each.path and claims.owner(os.path.realpath(each.path)))):
            faults[name] = "has changed" if each.digest not in ("", _UNSET) else "is gone"
    if faults:
        raise UsageError(_refusal(job, faults, {name: now[name].key for name in faults}))
    return before


def written_since(job: Job, code: Iterable[str], time: float) -> Iterator[str]:
    """List the data that these source files name in quotes, and that has changed since a time."""
    texts: set[str] = set()
    for file in code:
        with suppress(OSError):
            texts.update(_QUOTED.findall(Path(job.launch_dir, file).read_text(errors="replace")))
    for text in sorted(texts.difference(job.settings.sweep.neutral_keys)):
        path = os.path.normpath(os.path.join(job.launch_dir, os.path.expanduser(text)))
        if (
            is_below(job.launch_dir, path)
            or is_below(job.dir, path)
            or _NO_INPUT.search(os.path.basename(path))
        ):
            continue
        inside = (os.path.join(path, name) for name in islice(_inside(path), MOST_FILES))
        # The code and the config are compared by their meaning.
        data = (
            f for f in chain([path], inside) if not f.endswith((*paths.SOURCES, ".yaml", ".yml"))
        )
        if any(os.path.isfile(file) and os.path.getmtime(file) > time for file in data):
            yield text


def _variables(job: Job) -> Iterator[tuple[str, _Input]]:
    """A variable that holds a place counts by the files there, if it has any to read."""
    written = {"sweep.command": job.raw_settings["sweep"].get("command"), **job.spec}
    written |= dict(tree.leaves(job.config))
    for name, file in job.snapshot.files.items():
        if any(name.startswith(f"{key.split('@')[0]}/") for key in job.groups):
            written[name] = file["config"]
    mask = mask_of(job)
    for key, value in written.items():
        for name, _ in VARIABLE.findall(repr(value)):
            text = os.environ.get(name)
            secret = text and "://" not in text and mask.finds(text)
            if not (
                secret or _has_no_bearing(name) or _has_no_bearing(key) or paths.is_output(key)
            ):
                is_place = text and (text.startswith(("/", "~", "./")) or "://" in text)
                if is_place and _INPUT.search(f"{name} {key}"):
                    is_place = os.path.exists(os.path.expanduser(text or ""))
                salted = json.dumps([name, "a place" if is_place else text]).encode()
                yield name, _Input(key, _UNSET if text is None else _digest(salted))


def _files(job: Job, before: dict[str, str]) -> Iterator[tuple[str, _Input]]:
    for key, text, written in paths.in_job(job):
        if key == paths.CODE or paths.is_output(key) or _has_no_bearing(key):
            continue
        path = os.path.normpath(os.path.join(job.launch_dir, os.path.expanduser(text)))
        if _NO_INPUT.search(os.path.basename(path)) or is_below(path, job.dir):
            continue
        # By its key where a variable gives it, so that the same data may come at a new place.
        moves = "${" in written or text in map(os.environ.get, job.environment_names)
        name = key if moves else os.path.normpath(written)
        if name in before or os.path.isfile(path):
            yield name, _Input(key, _of_file(path, PIECES), path)
        elif not (is_below(job.launch_dir, path) or is_below(job.dir, path)):
            known = [each[len(name) + 1 :] for each in before if is_below(each, name)]
            for inner in known if before else islice(_inside(path), MOST_FILES):
                file = os.path.join(path, inner)
                if (digest := _of_file(file, PIECES // 16)) or not moves or paths.is_data(key):
                    yield f"{name}/{inner}", _Input(key, digest, file)


def _has_no_bearing(name: str) -> bool:
    return is_secret(name) or bool(_NO_BEARING.search(name))


def _inside(folder: str) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), 10 * MOST_FILES):
        folders[:] = sorted(name for name in folders if not _NO_INPUT.search(name))
        for name in sorted(names):
            if not (_NO_INPUT.search(name) or name.endswith(paths.SOURCES)):
                yield os.path.relpath(os.path.join(parent, name), folder)


def _of_file(path: str, pieces: int) -> str:
    """Hash its size and evenly spread pieces, which is all of a small file. "" if it is empty."""
    with suppress(OSError):
        if os.path.isfile(path) and (size := os.path.getsize(path)):
            with open(path, "rb") as file:
                starts = [*range(0, size, max(PIECE, size // pieces)), max(size - PIECE, 0)]
                data = b"".join(os.pread(file.fileno(), PIECE, start) for start in starts)
            return _digest(b"%d " % size + data)
    return ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _refusal(job: Job, faults: dict[str, str], keys: dict[str, str]) -> str:
    lines = [f"  {name} {fault} ({keys[name]})" for name, fault in islice(faults.items(), _SHOWN)]
    lines += [f"  and {len(faults) - _SHOWN} more"] * (len(faults) > _SHOWN)
    names = faults if len(faults) <= _SHOWN else keys.values()
    neutral = json.dumps([*job.settings.sweep.neutral_keys, *dict.fromkeys(names)])
    resume = resume_command(job.dir, f"sweep.neutral_keys={neutral}")
    folder = "sweep.dir" if job.native else "hydra.sweep.dir"
    return "\n".join(
        [
            f"The inputs of {job.dir} differ from those that its trials had, so new scores would "
            "not compare with the old ones:",
            *lines,
            "Put them back and resume, or",
            f"start a new sweep:                  {folder}=NEW",
            f"if that cannot affect a score:      {resume}",
        ]
    )
