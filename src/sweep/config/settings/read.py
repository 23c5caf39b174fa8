"""From the settings as written to `Settings`, with every fault found."""

import json
from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from typing import Any

from sweep.config import files
from sweep.config.settings import (
    ClusterSettings,
    PrunerSettings,
    Resources,
    SearcherSettings,
    Settings,
    SweepSettings,
)
from sweep.config.settings import values as v
from sweep.config.tree import Tree
from sweep.errors import UsageError, did_you_mean

NAMED = ("searcher", "pruner", "tracker")
GROUPS = ("mode", "isolation", *NAMED)
ROOTS = ("task", *GROUPS, "resources", "cluster", "sweep", "launch")

_optional_text = v.either(v.text, "null")
READERS: dict[str, v.Reader] = {
    "task": _optional_text,
    "mode": v.one_of("single", "torch_trainer"),
    "isolation": v.one_of("node", "gpu", "shared", "spread"),
    "pruner.name": v.one_of("asha", "none"),
    "pruner.grace": v.whole(1),
    "pruner.factor": v.number(1),
    "pruner.max_steps": v.either(v.whole(1), "null"),
    "resources.workers": v.either(v.whole(1), "auto"),
    "resources.cpus": v.either(v.number(0), "auto"),
    "resources.gpus": v.either(v.number(0, inclusive=True), "auto"),
    "resources.memory": v.either(v.size, "null"),
    "resources.accelerator": _optional_text,
    "resources.labels": v.labels,
    "cluster.address": _optional_text,
    "cluster.cpus": v.either(v.whole(1), "auto"),
    "cluster.gpus": v.either(v.whole(0), "auto"),
    "cluster.wait": v.duration(zero=True),
    "cluster.interface": _optional_text,
    "cluster.rendezvous_timeout": v.duration(),
    "cluster.max_code_size": lambda value: 0 if str(value) == "0" else v.size(value),
    "sweep.dir": _optional_text,
    "sweep.metric": _optional_text,
    "sweep.direction": v.one_of("min", "max", minimize="min", maximize="max"),
    "sweep.trials": v.whole(1),
    "sweep.concurrency": v.either(v.whole(1), "auto"),
    "sweep.seed": v.whole(0, 2**32 - 1),
    "sweep.max_time": v.either(v.duration(), "null"),
    "sweep.trial_timeout": v.either(v.duration(), "null"),
    "sweep.stall_timeout": v.either(v.duration(), "auto", "null"),
    "sweep.keep_best": v.whole(0),
    "sweep.retries": v.whole(0),
    "sweep.max_initial_failures": v.whole(0),
    "sweep.retry_failed": v.boolean,
    "sweep.warm_start": _optional_text,
    "sweep.first_points": v.points,
    "sweep.find_unused_parameters": v.either(v.boolean, "auto"),
    "sweep.echo": v.boolean,
    "sweep.check": _optional_text,
    "sweep.prepare": _optional_text,
}
SECTIONS: dict[str, Any] = {
    "pruner": PrunerSettings,
    "resources": Resources,
    "cluster": ClusterSettings,
    "sweep": SweepSettings,
}
# The names under `hydra.sweeper` and in `sweep.run`, where the keys of `sweep` need no prefix.
FLAT_KEYS = {
    **{root: root for root in ("mode", "isolation", "searcher", "tracker", "launch", *SECTIONS)},
    **{key.removeprefix("sweep."): key for key in READERS if key.startswith("sweep.")},
}
# Their keys are checked by whoever uses them.
_OPEN = ("searcher", "tracker", "launch")


def refuse(faults: Iterable[str]) -> None:
    """Raise one error for all the faults, if there are any."""
    found = list(dict.fromkeys(faults))
    if len(found) > 1:
        lines = ("  " + fault.replace("\n", "\n    ") for fault in found)
        raise UsageError("\n".join([f"The configuration has {len(found)} faults:", *lines]))
    if found:
        raise UsageError(found[0])


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def read_settings(raw: Tree, faults: list[str]) -> Settings:
    """A faulty setting keeps its default, and adds to `faults`."""
    written: dict[str, Any] = {}
    for root, value in raw.items():
        if root not in (*SECTIONS, *_OPEN):
            written[root] = value
        elif not isinstance(value, dict):
            faults.append(f"{root} is {show(value)}, but must hold keys. Write {root}.KEY=VALUE.")
        elif root in SECTIONS:
            written |= {f"{root}.{name}": item for name, item in value.items()}
    fields: dict[str, dict[str, Any]] = {root: {} for root in ("", *SECTIONS)}
    for key, value in written.items():
        if key not in READERS:
            faults.append(f"{key} is not a setting.{nearest_setting(key)}")
            continue
        root, _, name = key.rpartition(".")
        try:
            fields[root][name] = READERS[key](value)
        except ValueError as error:
            hint = "".join(error.args[1:])
            faults.append(f"{key} is {show(value)}, but must be {error.args[0]}.{hint}")
    searcher, tracker, launch = (dict(raw[k]) if isinstance(raw[k], dict) else {} for k in _OPEN)
    name = searcher.pop("name", "auto")
    name = searcher.pop("_target_", None) or name
    if fields["sweep"].get("metric", "") is None:
        fields["pruner"]["name"] = "none"  # a return value comes too late to prune on
    fields[""]["task"] = fields[""].get("task") or ""
    fields["sweep"]["dir"] = fields["sweep"].get("dir") or ""
    return Settings(
        **fields[""],
        **{root: section(**fields[root]) for root, section in SECTIONS.items()},
        searcher=SearcherSettings(str(name), searcher),
        tracker=tracker,
        launch=launch,
    )


def nearest_setting(key: str) -> str:
    root, _, name = key.rpartition(".")
    siblings = {k.rpartition(".")[2]: k for k in READERS if k.startswith(f"{root}.")}
    if elsewhere := [k for k in READERS if k.rpartition(".")[2] == name]:
        return f" Did you mean {' or '.join(elsewhere)}?"
    if hint := did_you_mean(name, siblings):
        return hint.replace("mean ", f"mean {root}.")
    return f" The keys of {root} are {', '.join(siblings)}." if siblings else ""


@cache
def _defaults() -> Tree:
    found = files.undump(files.read_text(files.PACKAGED / "base.yaml"))
    return {**found, "launch": files.read_mapping(files.PACKAGED / "launch/default.yaml")}


def defaults() -> Tree:
    return deepcopy(_defaults())
