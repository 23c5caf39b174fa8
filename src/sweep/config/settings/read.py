"""Reads the settings as written into `Settings`, and collects every fault."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

from sweep.config.settings.keys import SETTINGS, nearest_setting
from sweep.config.settings.schema import ALL, RETURNED, Settings, SweepSettings
from sweep.config.tree import Tree
from sweep.errors import UsageError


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


def read_settings(written: Tree, faults: list[str]) -> Settings:
    """Check and convert the settings. A faulty one keeps its default, and adds to `faults`."""
    settings: Settings = _read_section(Settings, written, "", faults)
    options = _with_objectives(settings.sweep, faults)
    settings = replace(settings, sweep=options)
    if options.pattern and not options.command:
        faults.append("sweep.pattern reads a command's output. End with one:  -- python train.py")
    needs_score = not (options.metric or settings.searcher.name in ("grid", "random"))
    if options.command and (options.score == "returned" or (needs_score and not options.pattern)):
        faults.append("A command returns no score. Name sweep.metric, or give a sweep.pattern.")
    if options.metric is None and options.score not in ("returned", "auto"):
        faults.append(
            f"sweep.score is {options.score}, which picks among reported values, but no metric is "
            "named. Name it: sweep.metric=val/loss"
        )
    if options.metric and options.score == "returned" and settings.pruner.max_steps:
        faults.append(
            "pruner.max_steps is set, which would end each trial before it returns its score "
            "(sweep.score=returned). Shorten the training in your own config."
        )
    faults += _budget_faults(options, faulty=bool(faults))
    if options.metric is None and options.runs == 1:  # a return comes too late to prune on
        return replace(settings, pruner=replace(settings.pruner, name="none"))
    return settings


def _budget_faults(options: SweepSettings, faulty: bool) -> Iterator[str]:
    """`faulty`: a limit may have been given, and be unreadable."""
    by_score = [key for key in ("target", "patience") if getattr(options, key) is not None]
    if options.trials == ALL and not (options.max_time or by_score or faulty):
        yield (
            "sweep.trials is null, and nothing else would end the sweep. Give one of these:\n"
            "A time:                 sweep.max_time=1h\n"
            "A score to reach:       sweep.target=0.95\n"
            "Points with no gain:    sweep.patience=20"
        )
    if by_score and options.unranked and not options.pattern:
        yield f"sweep.{by_score[0]} needs a score. Name sweep.metric, or give a sweep.pattern."
    if options.target is not None and options.others:
        yield (
            "sweep.target is one score, but the sweep has several objectives. Keep one in "
            "sweep.metric and hold the others in sweep.constraints, or end by sweep.patience."
        )


def _with_objectives(options: SweepSettings, faults: list[str]) -> SweepSettings:
    """Keep the first of several metrics and directions where one would be, and the rest apart."""
    metrics, directions = _listed(options.metric), _listed(options.direction)
    if options.metric is None:
        metrics += [f"{RETURNED}_{place}" for place in range(2, len(directions) + 1)]
    elif directions == ["auto"]:
        directions *= len(metrics)
    if len(metrics) > len(directions):
        guess = ",".join([*directions, *["auto"] * (len(metrics) - len(directions))])
        faults.append(
            f"sweep.metric names {len(metrics)} objectives, and each needs its direction, as in "
            f"sweep.direction=[{guess}]"
        )
    elif len(metrics) < len(directions):
        faults.append(
            f"sweep.direction has {len(directions)} entries, but sweep.metric is "
            f"{show(options.metric)}. Name a metric for each, or return a tuple: sweep.metric=null"
        )
    elif len(set(metrics)) < len(metrics):
        faults.append(f"sweep.metric is {show(metrics)}, which has a name twice. Keep one.")
    others = tuple(zip(metrics[1:], directions[1:], strict=False))
    return replace(options, metric=metrics[0], direction=directions[0], others=others)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_section(section: Any, written: Tree, prefix: str, faults: list[str]) -> Any:
    types: dict[str, Any] = {field.name: field.type for field in fields(section)}
    found = {}
    for name, value in written.items():
        key = f"{prefix}{name}"
        if key not in SETTINGS and not is_dataclass(types.get(name)):
            faults.append(f"{key} is not a setting.{nearest_setting(key)}")
        elif key in SETTINGS:
            try:
                found[name] = SETTINGS[key].read(value)
            except ValueError as error:
                hint = "".join(error.args[1:])
                faults.append(f"{key} is {show(value)}, but must be {error.args[0]}.{hint}")
        elif isinstance(value, dict):
            found[name] = _read_section(types[name], value, f"{key}.", faults)
        else:
            faults.append(f"{key} is {show(value)}, but must hold keys. Write {key}.KEY=VALUE.")
    return section(**found)
