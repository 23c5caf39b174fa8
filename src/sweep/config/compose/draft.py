"""Sorts overrides into the settings, dimensions and plain values of a job being built."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.config import tree
from sweep.config.compose import raw_settings
from sweep.config.job import INFERRED
from sweep.config.overrides import Line
from sweep.config.settings.keys import defaults
from sweep.config.settings.read import show
from sweep.config.tree import Tree
from sweep.errors import did_you_mean
from sweep.space import flatten_spec
from sweep.space.domains import FIELDS


@dataclass
class Draft:
    raw_settings: Tree = field(default_factory=defaults)
    spec: dict[str, Any] = field(default_factory=dict)
    added: set[str] = field(default_factory=set)  # dimensions that the config may lack
    pinned: set[str] = field(default_factory=set)
    plain: list[Line] = field(default_factory=list)  # for Hydra
    faults: list[str] = field(default_factory=list)
    defaulted: set[str] = field(default_factory=lambda: set(INFERRED))

    def lay(self, layer: Tree, folders: Sequence[Path] = ()) -> None:
        """Take our keys from a file or a dict."""
        layer = dict(layer)
        self.lay_space(layer.pop("space", {}))
        raw_settings.lay(self.raw_settings, layer, self.faults, folders)
        self.defaulted -= set(tree.keys(layer))

    def lay_space(self, space: Any) -> None:
        if not isinstance(space, dict):
            self.faults.append(
                f"space is {show(space)}, but must map keys to domains, one a line, "
                "as in `model.lr: interval(0, 1)`."
            )
            return
        cut, seen = False, set()
        for key, entry in flatten_spec(space):
            if isinstance(entry, str) and entry.count("(") > entry.count(")"):
                cut = True
            elif cut and (entry is None or key.endswith(")")):
                continue  # the rest of that expression, which YAML split at its commas
            if key.startswith("+"):
                key = key.lstrip("+")
                self.added.add(key)
            if entry is None:
                self.spec.pop(key, None)  # how one file takes back another's dimension
            else:
                if key in seen:
                    _notice(f"{key} is in the space twice. Only {show(entry)} is searched.")
                seen.add(key)
                self.spec[key] = entry

    def override(self, ours: list[Line], theirs: list[Line], folders: Sequence[Path] = ()) -> None:
        settings = [line for line in ours if line.root != "space"]
        raw_settings.override(self.raw_settings, settings, self.faults, folders)
        for line in ours:
            if line.root == "space":
                self._edit_space(line)
            elif line.prefix == "~":
                self.defaulted |= {key for key in INFERRED if tree.is_under(key, line.key)}
            else:
                self.defaulted -= {key for key, _ in tree.leaves({line.key: line.value})}
        typed: dict[str, Line] = {}
        for line in theirs:
            if (earlier := typed.get(line.key)) and earlier.swept:
                _notice(f"{earlier} is not searched, as {line} comes after it.")
            typed[line.key] = line
            if line.swept and line.prefix != "~":
                self._sweep(line.key, line.value, bool(line.prefix))
            else:
                self._pin(line)

    def _edit_space(self, line: Line) -> None:
        key = line.key.removeprefix("space").removeprefix(".")
        owner = next((k for k in self.spec if key.startswith(f"{k}.")), "")
        rest = key.removeprefix(f"{owner}.")
        if owner and rest.split(".")[0] in FIELDS:
            entry = self.spec[owner]
            entry = self.spec[owner] = entry if isinstance(entry, dict) else {"domain": entry}
            if line.prefix == "~":
                entry.pop(rest, None)
            else:
                name, _, parent = rest.partition(".")
                tree.assign(entry, name, {parent: line.value} if parent else line.value)
        elif line.prefix == "~" or line.value is None:
            gone = [k for k in self.spec if not key or tree.is_under(k, key)]
            if key and not gone:
                self.faults.append(f"{line}: {key} is not swept.{did_you_mean(key, self.spec)}")
            for name in gone:
                self._drop(name)
        elif key:
            self._sweep(key, line.value, False)
        else:
            self.lay_space(line.value)

    def _sweep(self, key: str, domain: Any, add: bool) -> None:
        old = self.spec.get(key)
        if isinstance(old, dict) and "when" in old:
            domain = domain if isinstance(domain, dict) else {"domain": domain}
            domain = {"when": old["when"], **domain}
        self.spec[key] = domain
        self.pinned.discard(key)
        if add or any(line.key == key and line.prefix.startswith("+") for line in self.plain):
            self.added.add(key)
        # `~key +key={...},{...}` replaces a mapping that would be merged.
        self.plain = [
            line for line in self.plain if line.key != key or (add and line.prefix == "~")
        ]

    def _pin(self, line: Line) -> None:
        if line.prefix == "~":
            values = {key: tree.ABSENT for key in self.spec if tree.is_under(key, line.key)}
        else:
            values = {line.key: line.value}
            if isinstance(line.value, dict):
                values |= dict(tree.leaves(line.value, f"{line.key}."))
        if line.key in self.spec and line.key in self.added:
            if line.prefix != "~":
                self.plain.append(Line("++", line.key, line.text, line.value))
        else:
            self.plain.append(line)
        for key, value in values.items():
            if key in self.spec:
                if key != line.key:
                    _notice(f"{key} is not swept, as {line} overwrites it.")
                self._drop(key, value)

    def _drop(self, key: str, value: Any = tree.ABSENT) -> None:
        """End a dimension, and settle the conditions and first points that name it."""
        self.spec.pop(key, None)
        self.pinned.add(key)
        for child, entry in list(self.spec.items()):
            when = entry.get("when") if isinstance(entry, dict) else None
            if isinstance(when, dict) and key in when and child in self.spec:
                wanted = when.pop(key)
                if value not in (wanted if isinstance(wanted, list) else [wanted]):
                    self._drop(child)
                elif not when:
                    del entry["when"]
        points = tree.lookup(self.raw_settings, "sweep.first_points")
        for point in points if isinstance(points, list) else ():
            _forget(point, key)


def _notice(text: str) -> None:
    print(text, file=sys.stderr)


def _forget(point: Any, key: str) -> None:
    for name in list(point) if isinstance(point, dict) else ():
        if key.startswith(f"{name}."):
            _forget(point[name], key.removeprefix(f"{name}."))
        if name == key or (key.startswith(f"{name}.") and point[name] == {}):
            del point[name]


def needs_resolving(entry: Any) -> bool:
    """Say whether a domain has interpolated bounds.

    Bounds are needed now. The members of a choice are resolved in the trial.
    """
    return isinstance(entry, str) and bool(
        re.fullmatch(r"\$\{[^}]*\}", entry) or re.search(r"(interval|range)\(.*\$\{", entry)
    )
