"""Derives the settings' dotted keys, defaults and spelling hints from the schema."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

from sweep.config import tree
from sweep.config.settings.schema import Setting, Settings
from sweep.errors import did_you_mean


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    for field in fields(section):
        if "setting" in field.metadata:
            yield prefix + field.name, field.metadata["setting"]
        elif is_dataclass(field.type):
            yield from _walk(field.type, f"{prefix}{field.name}.")


SETTINGS = dict(_walk(Settings))
ROOTS = tuple(field.name for field in fields(Settings))
NAMED = ("searcher", "pruner", "tracker")  # `pruner: asha` stands for `pruner: {name: asha}`
GROUPS = ("mode", "isolation", *NAMED)  # each has a folder in configs/
# The names under `hydra.sweeper` and in `sweep.run`, where the keys of `sweep` need no prefix.
FLAT_KEYS = {
    **{root: root for root in ROOTS if root != "task"},
    **{key.removeprefix("sweep."): key for key in SETTINGS if key.startswith("sweep.")},
}


def defaults() -> tree.Tree:
    """Give every setting at its default, as a file would hold it."""
    written: tree.Tree = {}
    for key, setting in SETTINGS.items():
        tree.assign(written, key, deepcopy(setting.default))
    return written


def nearest_setting(key: str) -> str:
    """Give a sentence that names the setting which may have been meant, or nothing."""
    parent, _, name = key.rpartition(".")
    # The names under `launch` are common words, so they are offered only there.
    known = [k for k in SETTINGS if k.startswith("launch.") == key.startswith("launch.")]
    if elsewhere := [k for k in known if k.rpartition(".")[2] == name]:
        return f" Did you mean {' or '.join(elsewhere)}?"
    below = (k.removeprefix(f"{parent}.") for k in known if k.startswith(f"{parent}."))
    siblings = list(dict.fromkeys(k.partition(".")[0] for k in below))
    if hint := did_you_mean(name, siblings):
        return hint.replace("mean ", f"mean {parent}.")
    return f" The keys of {parent} are {', '.join(siblings)}." if siblings else ""
