"""Translates the keys under `hydra.sweeper`, the Optuna sweeper's included, into settings."""

import re
import sys
from dataclasses import replace
from typing import Any

from sweep.config import tree
from sweep.config.compose import raw_settings
from sweep.config.overrides import Line
from sweep.config.settings.keys import FLAT_KEYS, ROOTS
from sweep.config.settings.read import show
from sweep.config.tree import Tree
from sweep.errors import did_you_mean

PREFIX = "hydra.sweeper."
_KEYS = {
    **FLAT_KEYS,
    "space": "space",
    "params": "space",
    "n_trials": "sweep.trials",
    "n_jobs": "sweep.concurrency",
}
_SAMPLERS = {
    "TPESampler": "tpe",
    "RandomSampler": "random",
    "GridSampler": "grid",
    "GPSampler": "gp",
}
_SAMPLER_KEYS = {"seed": "sweep.seed", "n_startup_trials": "searcher.warmup"}
_REFUSED = {
    "dir": "The sweep's folder is hydra.sweep.dir.",
    "storage": "The journal in hydra.sweep.dir is the storage, and `sweep export` writes one for "
    "Optuna. Set it to null.",
    "search_space": "Write the dimensions under hydra.sweeper.params.",
    "custom_search_space": "Write the dimensions under hydra.sweeper.params, with `when:` for "
    "those that depend on others.",
    "max_batch_size": "Trials do not run in batches. Use hydra.sweeper.concurrency.",
}
_WITHOUT_EFFECT = {
    "study_name": "a sweep is known by its folder, hydra.sweep.dir",
    "max_failure_rate": "a failed trial does not end the sweep; see max_initial_failures",
}


def as_layer(node: Tree, faults: list[str]) -> Tree:
    """Translate the node from the user's files. Where both are set, our name beats Optuna's."""
    layer: Tree = {}
    if "searcher" in node and isinstance(node.get("sampler"), dict):
        _notice("sampler", f"{PREFIX}searcher is set")
        node = {**node, "sampler": None}
    for name in sorted(node, key=lambda name: name not in ("sampler", "n_trials", "n_jobs")):
        for key, value in _translate(str(name), node[name], faults):
            layer = tree.merged(layer, raw_settings.spelt_out({key: value}))
    return layer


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
    elif name == "direction" and isinstance(value, list):
        faults.append(f"{PREFIX}direction is {show(value)}, but a sweep has one objective.")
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
        if value is None:
            continue
        if name == "_target_" and kind in _SAMPLERS:
            pairs.append(("searcher", _SAMPLERS[kind]))
        elif name == "_target_":
            faults.append(
                f"{PREFIX}sampler is {value}, which has no counterpart here. Remove it, and set "
                f"{PREFIX}searcher to auto, hebo, gp, tpe, random or grid."
            )
        elif name in _SAMPLER_KEYS:
            pairs.append((_SAMPLER_KEYS[name], value))
        else:
            _notice(f"sampler.{name}", "only a sampler's kind, seed and n_startup_trials are used")
    return pairs


def _notice(name: str, reason: str) -> None:
    print(f"{PREFIX}{name} has no effect: {reason}.", file=sys.stderr)
