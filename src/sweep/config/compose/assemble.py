"""Checks a draft's dimensions and plain values against what Hydra composes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sweep.config import limits, tree
from sweep.config.compose import raw_settings
from sweep.config.compose.draft import Draft, needs_resolving
from sweep.config.overrides import Line, globbed, group_lines, read_line
from sweep.config.settings.keys import ROOTS, SETTINGS, nearest_setting
from sweep.config.snapshot import ConfigSnapshot, hydra_errors
from sweep.config.tree import ABSENT, Tree
from sweep.errors import UsageError, did_you_mean
from sweep.space import Choice, Space, parse_space

if TYPE_CHECKING:
    from sweep.config.hydra_private import Loader

_KEY = re.compile(r"[A-Za-z0-9_$][\w$./@-]*", re.ASCII)


@dataclass
class Assembler:
    draft: Draft
    snapshot: ConfigSnapshot
    loader: "Loader"
    native: bool  # whether our keys lie in the same config as the user's
    groups: list[str] = field(default_factory=list)

    def compose(self, lines: Iterable[Line | str], skip_missing: bool = False) -> Tree:
        with hydra_errors():
            config: Tree = tree.plain(self.loader.compose(list(map(str, lines)), skip_missing))
        limits.check_interpolations(config)
        return config

    def finish(self, first: Tree | None = None) -> Tree:
        """Complete the snapshot, and give the user's config with each group at its first option.

        `first` is the config with only the selecting lines applied, if it is at hand.
        """
        draft = self.draft
        self.groups = [key for key in draft.spec if self.loader.is_group(key)]
        if any(line.key in self.groups for line in draft.plain):  # as in `~group +group=a,b`
            draft.plain, first = [line for line in draft.plain if line.key not in self.groups], None
        draft.plain = [self._for_hydra(line) for line in draft.plain]
        selected = list(filter(self.loader.selects, draft.plain))
        first = first or self.compose(selected, skip_missing=True)
        for key in self.groups:
            self._expand_glob(key)
            draft.added.discard(key)
            if key not in first["hydra"]["runtime"]["choices"]:
                draft.added.add(key)
        _resolve_bounds(draft, first)
        space = checked_space(draft, self.native)
        choices = self._choices(space)
        start = {key: values[0] for key, values in choices.items()}
        variants: list[tuple[Tree, Tree]] = [({}, first)] if not choices else []
        for point in _distinct({**start, k: v} for k, values in choices.items() for v in values):
            variants.append((point, self.compose([*selected, *self._lines(point)])))
            if (
                self.native
                and raw_settings.split(variants[-1][1])[0] != raw_settings.split(first)[0]
            ):
                draft.faults.append(
                    f"{' '.join(self._lines(point))} changes the sweep's own settings, which "
                    "are the same for all trials. Run one sweep for each such option."
                )
        values = [line for line in draft.plain if not self.loader.selects(line)]
        if choices or not self.groups:
            self._check_values(values, variants)
            check_keys(draft, space, variants, self.groups)
        self._copy_interpolated_defaults(bool(choices))
        self.snapshot.overrides = list(map(str, draft.plain))
        config = first if draft.faults else self.compose([*draft.plain, *self._lines(start)])
        config = {key: value for key, value in config.items() if key != "hydra"}
        return raw_settings.split(config)[1] if self.native else config

    def _for_hydra(self, line: Line) -> Line:
        if line.prefix == "++" and self.loader.selects(line):  # Hydra has no ++ for groups
            return Line("+", line.key, line.text, line.value)
        return line

    def _lines(self, point: dict[str, Any]) -> list[str]:
        return [line for k, v in point.items() for line in group_lines(k, v, k in self.draft.added)]

    def _choices(self, space: Space | None) -> dict[str, tuple[Any, ...]]:
        choices = {}
        for key in self.groups if space else ():
            assert space
            dimension, group = space.dimensions[key], key.split("@")[0]
            options = self.loader.get_group_options(group)
            if not isinstance(dimension, Choice):
                self.draft.faults.append(
                    f"{key} is a config group. Sweep it with choice({', '.join(options)})."
                )
                return {}
            named = (n for v in dimension.values for n in (v if isinstance(v, list) else [v]))
            for name in (str(name) for name in named if name is not None):
                if not self.loader.has(f"{group}/{name}"):
                    hint = did_you_mean(name, options) or f" It has {', '.join(options)}."
                    self.draft.faults.append(f"The config group {group} has no {name}.{hint}")
                    return {}
            choices[key] = dimension.values
        return choices

    def _expand_glob(self, key: str) -> None:
        entry = self.draft.spec[key]
        holder, name = (entry, "domain") if isinstance(entry, dict) else (self.draft.spec, key)
        if isinstance(text := holder.get(name), str) and text.lstrip().startswith("glob("):
            holder[name] = globbed(text, self.loader.get_group_options(key.split("@")[0]))

    def _check_values(self, lines: list[Line], variants: list[tuple[Tree, Tree]]) -> None:
        created: list[str] = []
        for line in lines:
            if line.prefix.startswith("+"):
                created.append(line.key)
            elif not any(
                tree.is_under(line.key, k) or tree.is_under(k, line.key) for k in created
            ) and (lacking := _lacking(line.key, variants)):
                fix = "" if line.prefix else f" To add it, write +{line}"
                self.draft.faults.append(_absent(line.key, lacking, variants, self.native) + fix)

    def _copy_interpolated_defaults(self, needed: bool) -> None:
        """Copy every option of a group that is chosen by interpolation.

        `- loss: ${model}_${data}` may name files that no single option leads to.
        """
        for name, entry in list(self.snapshot.files.items()) if needed else ():
            defaults = (
                entry["config"].get("defaults", []) if isinstance(entry["config"], dict) else []
            )
            for key in (k for d in defaults if isinstance(d, dict) for k in d if "${" in str(d[k])):
                group = key.split()[-1].split("@")[0]
                group = group if group.startswith("/") else f"{name.rpartition('/')[0]}/{group}"
                for option in self.loader.get_group_options(group.lstrip("/")):
                    self.loader.copy(f"{group}/{option}".lstrip("/"))


def checked_space(draft: Draft, native: bool) -> Space | None:
    for key in list(draft.spec):
        root = re.split(r"[./]", key)[0]
        if root == "hydra" or (native and root in (*ROOTS, "space")):
            draft.faults.append(raw_settings.swept_setting(key))
        elif not _KEY.fullmatch(key):
            draft.faults.append(f"space: {key!r} is not a dotted key. Write it like model.lr.")
        else:
            continue
        del draft.spec[key]
    try:
        return parse_space(draft.spec)
    except UsageError as error:
        draft.faults.append(str(error))
        return None


def check_keys(
    draft: Draft, space: Space | None, variants: list[tuple[Tree, Tree]], groups: list[str]
) -> None:
    """Check that each swept key is in the config, under every group option that it is used with."""
    for key in draft.spec:
        if key in groups or key in draft.added or _made(draft, key):
            continue
        when = space.conditions.get(key, {}) if space else {}
        used = [
            (point, config)
            for point, config in variants
            if all(point[k] in allowed.values for k, allowed in when.items() if k in point)
        ]
        if lacking := _lacking(key, used):
            fix = f" To add it, sweep it as +{key}."
            if len(lacking) < len(used):
                fix = " Say which options it goes with: {domain: ..., when: {GROUP: OPTION}}."
            draft.faults.append(f"space: {_absent(key, lacking, used, False)}{fix}")


def _made(draft: Draft, key: str) -> bool:
    """Whether a `+parent={...}` on the shell brings this key."""
    return any(
        line.prefix.startswith("+")
        and key.startswith(f"{line.key}.")
        and tree.lookup(line.value, key.removeprefix(f"{line.key}.")) is not ABSENT
        for line in draft.plain
    )


def _lacking(key: str, variants: list[tuple[Tree, Tree]]) -> list[Tree]:
    return [point for point, config in variants if tree.lookup(config, key) is ABSENT]


def _absent(key: str, lacking: list[Tree], variants: list[tuple[Tree, Tree]], ours: bool) -> str:
    if len(lacking) < len(variants):
        options = " ".join(f"{group}={option}" for group, option in lacking[0].items())
        return f"{key} is not in the config with {options}."
    known = {k for _, config in variants for k in tree.keys(config)}
    known = {k for k in known if k.startswith("hydra") == key.startswith("hydra")}
    known |= {*SETTINGS, *ROOTS} if ours else set()
    hint = did_you_mean(key, sorted(known))
    if ours and "." not in key and key not in ROOTS:
        hint = nearest_setting(key) or hint
    return f"{key} is not in the config.{hint}"


def _resolve_bounds(draft: Draft, config: Tree) -> None:
    from omegaconf import OmegaConf

    from sweep.config.resolve import resolve_all

    def places() -> Iterable[tuple[str, Tree, str]]:
        for key, entry in draft.spec.items():
            if isinstance(entry, dict):
                yield from ((key, entry, name) for name in entry)
            else:
                yield key, draft.spec, key

    for key, holder, name in list(places()):
        if needs_resolving(holder[name]):
            root = OmegaConf.create(
                {**tree.merged(config, draft.raw_settings), "space": {key: holder[name]}}
            )
            for line in draft.plain:
                if line.prefix != "~" and not isinstance(tree.lookup(config, line.key), dict):
                    OmegaConf.update(root, line.key, line.value)
            found = resolve_all(root.space, {key: holder[name]}, draft.faults, "space.")
            holder[name] = found.get(key, 0)


def _distinct(points: Iterable[Tree]) -> list[Tree]:
    return list({repr(point): point for point in points}.values())


def stored_lines(snapshot: ConfigSnapshot) -> list[Line]:
    return [read_line(line) for line in snapshot.overrides]
