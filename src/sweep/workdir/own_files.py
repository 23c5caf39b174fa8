"""The files that a trial wrote by itself: where they are, and which of them are worth removing."""

import filecmp
import os
import re
from collections import defaultdict
from contextlib import suppress

from sweep.record.folder import Folder, trial_path
from sweep.workdir.copy import FILES, WORK

OUTPUT = ".output"  # in a trial's folder: names Hydra's output folder, where that is another
REMOVED = "removed.log"  # there too: lists what `sweep.keep_best` has removed
OURS = re.compile(
    rf"checkpoints|{WORK}|\{OUTPUT}|{REMOVED}|config\.yaml|(output|arguments)\.log|rank-\d+\.log"
)
_LOG = re.compile(r"\.(log|out|err|wandb)$|tfevents|(^|/)\.hydra/")
_TEXT = (".txt", ".csv", ".tsv", ".jsonl")  # may be logs too
WEIGHTS = re.compile(r"\.(safetensors|ckpt|pth?|bin|h5|keras|onnx|msgpack|gguf)$")
LARGE, LARGE_WEIGHTS = 10**6, 10**4  # bytes


def listed(folder: Folder, number: int) -> dict[str, int]:
    """Give the size of each, by its path in the sweep's folder."""
    home = trial_path(number)
    names = folder.list(home)
    places = [f"{home}/{name}" for name in names if not OURS.fullmatch(name)]
    places += [folder.read_bytes(f"{home}/{OUTPUT}").decode()] if OUTPUT in names else []
    return {path: size for place in places for path, size in folder.sizes(place).items()}


def place(folder: Folder, number: int) -> str | None:
    """Name the folder with the trial's largest file that is no log, unless some were removed."""
    home = trial_path(number)
    sizes = {
        path: size for path, size in listed(folder, number).items() if size and not is_log(path)
    }
    sizes = {path: size for path, size in sizes.items() if not path.startswith(f"{home}/earlier-")}
    if not sizes or folder.exists(f"{home}/{REMOVED}"):
        return None
    largest = max(sizes, key=sizes.__getitem__)
    if largest.startswith(f"{home}/{FILES}/"):
        return f"{home}/{FILES}"
    return (
        home if largest.startswith(f"{home}/") else folder.read_bytes(f"{home}/{OUTPUT}").decode()
    )


def remove_large(folder: Folder, number: int) -> None:
    if large := [path for path, size in listed(folder, number).items() if is_large(path, size)]:
        folder.write_bytes(f"{trial_path(number)}/{REMOVED}", os.fsencode("\n".join([*large, ""])))
    for path in large:
        folder.remove(path)


def store_once(folder: Folder, number: int) -> None:
    """Make hard links of the trial's equal large files, those of its checkpoints included."""
    sizes = folder.sizes(f"{trial_path(number)}/checkpoints") | listed(folder, number)
    seen: dict[int, list[str]] = defaultdict(list)
    for path, size in sizes.items() if folder.is_local else ():
        if is_large(path, size) and not os.path.islink(file := folder.uri(path)):
            with suppress(OSError):  # not every file system has such links
                same = (f for f in seen[size] if os.path.samefile(f, file) or _equal(f, file))
                if (first := next(same, None)) is None:
                    seen[size].append(file)
                elif not os.path.samefile(first, file):
                    os.link(first, f"{file}.link")
                    os.replace(f"{file}.link", file)


def is_log(path: str) -> bool:
    return bool(_LOG.search(path))


def is_large(path: str, size: int) -> bool:
    least = LARGE_WEIGHTS if WEIGHTS.search(path) else LARGE
    return size > least and not (is_log(path) or path.endswith(_TEXT))


def _equal(first: str, second: str) -> bool:
    return filecmp.cmp(first, second, shallow=False)
