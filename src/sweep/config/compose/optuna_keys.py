"""Translates the keys under `hydra.sweeper`, the Optuna sweeper's included, into settings."""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.config import tree
from sweep.config.compose import raw_settings
from sweep.config.overrides import Line, read_lines
from sweep.config.settings.keys import FLAT_KEYS, ROOTS
from sweep.config.tree import Tree
from sweep.errors import did_you_mean

PREFIX = "hydra.sweeper."
_KEYS = {
    **FLAT_KEYS,
    "space": "space",
    "params": "space",
    "search_space": "space",
    "n_trials": "sweep.trials",
    "n_jobs": "sweep.concurrency",
}
_SAMPLERS = {
    "TPESampler": "tpe",
    "RandomSampler": "random",
    "GridSampler": "grid",
    "GPSampler": "gp",
}
_MODEL_FREE = ("RandomSampler", "GridSampler")
_SAMPLER_KEYS = {"seed": "sweep.seed", "n_startup_trials": "searcher.warmup"}
_REFUSED = {
    "dir": "The sweep's folder is hydra.sweep.dir.",
    "storage": "The journal in hydra.sweep.dir is the storage, and `sweep export` writes one for "
    "Optuna. Set it to null.",
    "custom_search_space": "Write the dimensions under hydra.sweeper.params, with `when:` for "
    "those that depend on others.",
    "max_batch_size": "Trials do not run in batches. Use hydra.sweeper.concurrency.",
}
_WITHOUT_EFFECT = {
    "study_name": "a sweep is known by its folder, hydra.sweep.dir",
    "max_failure_rate": "a failed trial does not end the sweep; see max_initial_failures",
}
# How a search file may spell a setting that an error names.
_ALIASES = {"trials": "n_trials", "concurrency": "n_jobs", "warmup": "n_startup_trials"}


def as_layer(node: Tree, faults: list[str]) -> Tree:
    """Translate the node from the user's files. Where both are set, our name beats Optuna's."""
    layer: Tree = {}
    if "searcher" in node and isinstance(node.get("sampler"), dict):
        _notice("sampler", f"{PREFIX}searcher is set")
        node = {**node, "sampler": None}
    if node.get("search_space") and node.get("params"):
        _notice("search_space", f"{PREFIX}params is set")
    elif isinstance(old := node.get("search_space"), dict):
        node = {**node, "params": {key: _old_domain(entry) for key, entry in old.items()}}
    node = {name: value for name, value in node.items() if name != "search_space"}
    for name in sorted(node, key=lambda name: name not in ("sampler", "n_trials", "n_jobs")):
        for key, value in _translate(str(name), node[name], faults):
            layer = tree.merged(layer, raw_settings.spelt_out({key: value}))
    return layer


def _old_domain(entry: Any) -> Any:
    """Read an entry of `search_space`, whose choices are the texts of overrides."""
    if not isinstance(entry, dict):
        return entry
    entry = {name: value for name, value in entry.items() if value is not None}
    if isinstance(entry.get("choices"), list):
        entry["choices"] = [_as_override(value) for value in entry["choices"]]
    return entry


def _as_override(value: Any) -> Any:
    lines = read_lines([f"key={value}"], []) if isinstance(value, str) else []
    return lines[0].value if lines and not lines[0].swept else value


def with_lines(message: str, files: Iterable[Path]) -> str:
    """Add the lines of the user's files that hold the keys which a message names."""
    keys = re.findall(rf"(?m)^ *{re.escape(PREFIX)}(?:\w+\.)?(\w+) ", message)
    keys += re.findall(r"(?m)^ *(?:space: )?([\w./@-]+)(?:: | is not in| cannot be)", message)
    names = "|".join(re.escape(name) for key in keys for name in (key, _ALIASES.get(key, key)))
    pattern = re.compile(rf"\s*(- override /?hydra/sweeper/)?[\"'+]*({names})[\"']?\s*:")
    found = []
    for path in files if keys else ():
        indent = None  # of `sweeper:`, while inside it
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), start=1):
            text, depth = line.strip(), len(line) - len(line.lstrip())
            if text and not text.startswith("#") and indent is not None and depth <= indent:
                indent = None
            if (match := pattern.match(line)) and (match[1] or indent is not None):
                found.append(f"  {path}, line {number}: {text}")
            if text.startswith("sweeper:"):
                indent = depth
    return "\n".join([message, *["See:"] * bool(found), *found])


def take_back(node: Tree, key: str) -> None:
    """Drop an Optuna key that the shell overrides, so that its old value raises no complaint."""
    name, _, rest = key.partition(".")
    if name == "sampler" and rest and isinstance(node.get(name), dict):
        node[name].pop(rest, None)
    elif name not in _KEYS:
        node.pop(name, None)


def as_typed(message: str) -> str:
    """Rename the settings in a message as a Hydra project writes them."""
    roots = "|".join(root for root in ROOTS if root != "sweep")
    message = re.sub(r"(?<![\w./])sweep\.(?=\w)", PREFIX, message)
    return re.sub(
        rf"(?m)(^ *|mean )(?=({roots})[\w.]*( is (?!not in)|\?))", rf"\1{PREFIX}", message
    )


def as_lines(line: Line, faults: list[str]) -> list[Line]:
    name = line.key.removeprefix(PREFIX)
    if line.prefix == "~" and name.split(".")[0] not in _KEYS:
        return []
    pairs = _translate(name, line.value, faults)
    return [replace(line, key=key, value=value) for key, value in pairs]


def _translate(key: str, value: Any, faults: list[str]) -> list[tuple[str, Any]]:
    name, dot, rest = key.partition(".")
    if name == "sampler":
        return _sampler({rest: value} if rest else value or {}, faults)
    if name in _REFUSED:
        if value:
            faults.append(f"{PREFIX}{name} cannot be honoured. {_REFUSED[name]}")
    elif name in _WITHOUT_EFFECT:
        if value is not None:
            _notice(name, _WITHOUT_EFFECT[name])
    elif name == "n_jobs" and value == -1:
        return [(_KEYS[name], "auto")]
    elif name in _KEYS:
        return [(_KEYS[name] + dot + rest, value)]
    elif name not in ("_target_", "_recursive_", "_convert_"):
        faults.append(f"{PREFIX}{name} is not a setting.{did_you_mean(name, _KEYS)}")
    return []


def _sampler(sampler: Any, faults: list[str]) -> list[tuple[str, Any]]:
    sampler = sampler if isinstance(sampler, dict) else {"_target_": sampler}
    pairs: list[tuple[str, Any]] = []
    for name, value in sampler.items():
        kind = str(value).rpartition(".")[2]
        if value is None or name == "_partial_":
            continue
        if name == "_target_" and kind in _SAMPLERS:
            pairs.append(("searcher", _SAMPLERS[kind]))
        elif name == "_target_":
            faults.append(
                f"{PREFIX}sampler is {value}, which has no counterpart here. Remove it, and set "
                f"{PREFIX}searcher to auto, hebo, gp, tpe, random or grid."
            )
        elif name == "n_startup_trials" and str(sampler.get("_target_")).endswith(_MODEL_FREE):
            _notice(f"sampler.{name}", "this sampler has no model to start")
        elif name in _SAMPLER_KEYS:
            pairs.append((_SAMPLER_KEYS[name], value))
        else:
            _notice(f"sampler.{name}", "only a sampler's kind, seed and n_startup_trials are used")
    return pairs


def _notice(name: str, reason: str) -> None:
    print(f"{PREFIX}{name} has no effect: {reason}.", file=sys.stderr)
