"""Merges the settings as written: the defaults, then the user's files, then the shell."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from sweep.config import files, tree
from sweep.config.overrides import Line
from sweep.config.settings.choices import PRUNERS
from sweep.config.settings.keys import GROUPS, NAMED, ROOTS, SETTINGS, defaults, nearest_setting
from sweep.config.tree import ABSENT, Tree
from sweep.errors import did_you_mean

_MODEL_BASED = {"auto", "hebo", "gp", "tpe"}  # they share their options


def spelt_out(config: Tree) -> Tree:
    """Expand short forms such as `pruner: asha` and `sweep.trials: 5` into nested keys."""
    result: Tree = {}
    for key, value in config.items():
        if value is None and _is_ours(key) and not _takes_null(key):
            continue  # a heading with nothing under it, or a program's "not given"
        if key in NAMED and not isinstance(value, dict):
            value = {"name": "none" if value in (None, False) else value}
        if str(key).startswith("space."):
            tree.assign(result, "space", {key.removeprefix("space."): value})
        elif _is_ours(key):
            tree.assign(result, key, value)
        else:
            result[key] = value
    return result


def _is_ours(key: Any) -> bool:
    return str(key).split(".")[0] in (*ROOTS, "space")


def _takes_null(key: str) -> bool:
    """Say whether null has a meaning for one of our keys."""
    if key in ("pruner", "tracker") or key.startswith(("space.", "tracker.", "searcher.")):
        return key not in ("tracker.name", "searcher.name", "searcher.warmup")
    try:
        SETTINGS[key].read(None)
    except (KeyError, ValueError):
        return False
    return True


def split(config: Tree) -> tuple[Tree, Tree]:
    """Separate our keys and `space` from the user's keys."""
    config = spelt_out(config)
    ours = {key: value for key, value in config.items() if key in (*ROOTS, "space")}
    return ours, {key: value for key, value in config.items() if key not in ours}


def misspelt_roots(ours: Tree, theirs: Tree) -> list[str]:
    """List the top-level keys that look like typos of ours.

    Top-level keys are the user's, unless name and contents both look like one of ours.
    """
    faults = []
    for key, value in theirs.items():
        unused = [root for root in (*ROOTS, "space") if root not in ours]
        for root in get_close_matches(str(key).lower(), unused, n=1, cutoff=0.8):
            if _looks_like(root, value):
                faults.append(
                    f"{key} is not a setting. Did you mean {root}? "
                    f"If {key} is your own key, set {root} in the same file too."
                )
    return faults


def _looks_like(root: str, value: Any) -> bool:
    if isinstance(value, str):
        return root in GROUPS and value in files.options(root)
    if not isinstance(value, dict) or not value:
        return False
    if root == "space":
        return all(
            str(v).startswith(("interval(", "range(", "choice(", "tag(")) for v in value.values()
        )
    # Under `launch` the names are too common to tell: `launcher: {name: x}` is the user's.
    return root != "launch" and all(f"{root}.{name}" in SETTINGS for name in value)


def lay(raw: Tree, layer: Tree, faults: list[str], folders: Sequence[Path] = ()) -> None:
    """Put the settings of a file or a dict over `raw`."""
    for root, value in layer.items():
        if root in NAMED and "name" in value:
            value = dict(value)
            _select(raw, root, value.pop("name"), faults, folders)
        tree.assign(raw, root, value)


def override(raw: Tree, lines: list[Line], faults: list[str], folders: Sequence[Path] = ()) -> None:
    """Put the shell's settings over `raw`. `pruner.grace=2` outlives a later `pruner=asha`."""
    for line in sorted(lines, key=lambda line: line.key not in NAMED):
        key, value = line.key, line.value
        if line.swept:
            faults.append(swept_setting(key))
        elif line.prefix == "~":
            _reset(raw, key, faults)
        elif key in NAMED or key in (f"{root}.name" for root in NAMED):
            lay(raw, spelt_out({line.root: value}), faults, folders)
        elif key.startswith("resources.labels."):  # a label's name may hold dots
            tree.assign(raw, "resources.labels", {key.split(".", 2)[2]: value})
        else:
            tree.assign(raw, key, value)


def swept_setting(key: str) -> str:
    return (
        f"{key} is a setting of the sweep, the same for all trials, so it cannot be swept. "
        "Give it one value, in quotes if it holds a comma or a bracket. A command's own option of "
        "that name is swept with a final underscore, as in +mode_=a,b."
    )


def _reset(raw: Tree, key: str, faults: list[str]) -> None:
    parent, _, name = key.rpartition(".")
    node = tree.lookup(raw, parent) if parent else raw
    if not isinstance(node, dict) or name not in node:
        faults.append(f"~{key} removes nothing: it is not set.{nearest_setting(key)}")
    elif key == "pruner":
        raw[key]["name"] = "none"
    elif (default := tree.lookup(defaults(), key)) is ABSENT:
        del node[name]
    else:
        node[name] = default


def _select(raw: Tree, group: str, name: Any, faults: list[str], folders: Sequence[Path]) -> None:
    old, choices = raw[group], files.options(group, folders)
    name = str(name)
    if name in choices:
        new = files.read_mapping(choices[name])
    elif "${" in name or {"searcher": "." in name, "pruner": name in PRUNERS}.get(group):
        new = {"name": name}
    else:
        hint = did_you_mean(name.lower(), choices)
        faults.append(f"{group} is {name}, but must be one of {', '.join(choices)}.{hint}")
        return
    before, after = (part.get("_target_") or part.get("name") for part in (old, new))
    if group == "pruner":
        raw[group] = {**old, "name": "asha", **new}
    elif before == after or {before, after} <= _MODEL_BASED:
        raw[group] = {**new, **old, "name": after}
    else:
        raw[group] = new
