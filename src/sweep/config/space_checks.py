"""Checks, before any trial, that each part of the space can be applied and has an effect."""

import re
from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException, ReadonlyConfigError

from sweep.config import tree
from sweep.config.hydra_private import Loader, apply_overrides
from sweep.config.job import Job
from sweep.config.overrides import read_line, spell
from sweep.config.point import changes, job_part, written_keys
from sweep.config.settings.read import refuse
from sweep.config.snapshot import hydra_errors
from sweep.config.tree import Tree
from sweep.space import Choice, Dimension, Interval, Space

_MOST_NUMBERS, _MOST_OTHERS = 8, 200  # of one dimension's values that are tried
_EXPRESSION = re.compile(r"\s*((int|float|tag|sort|shuffle)\(.*)?(interval|range|choice)\(.*\)\s*")
_FOREIGN_FIELDS = ("grid_search", "values", "distribution", "min", "max", "lower", "upper")


def check_space(job: Job) -> None:
    """Refuse a space whose values would not reach the task as they were written."""
    faults = [*_foreign_domains(job), *_nested_domains(job)]
    if not job.settings.sweep.command:  # a command applies its point itself
        trials = _Trials(job, faults)
        faults += _overwritten(job, trials.selecting)
        trials.check()
    refuse(list(dict.fromkeys(faults)))


def _foreign_domains(job: Job) -> Iterator[str]:
    """Find domains in another tool's syntax, such as `lr: {min: 0, max: 1}`, read as keys."""
    for key, dimension in job.space.dimensions.items():
        parent, _, name = key.rpartition(".")
        entry = job.spec.get(key)
        bare = isinstance(entry, list) or (dimension.size == 1 and not isinstance(entry, dict))
        if parent and name in _FOREIGN_FIELDS and bare and not _is_mapping(job, parent):
            yield (
                f"space: {name} is no field of a domain, so the task would get {parent} as a "
                f"mapping. Write `{parent}: [a, b]` or `{parent}: {{low: 0, high: 1}}`. If {key} "
                f"is a key of yours, write its domain as {{choices: {spell([*dimension.values])}}}."
            )


def _nested_domains(job: Job) -> Iterator[str]:
    """Find domains inside a list of choices, where they are plain values."""
    for key, dimension in job.space.dimensions.items():
        entry = job.spec.get(key)
        written = entry.get("domain") if isinstance(entry, dict) else entry
        if isinstance(written, str) or not isinstance(dimension, Choice):
            continue  # the members of choice(...) are taken literally
        for value in dimension.values:
            for place, part in _parts(key, value):
                if isinstance(part, str) and _EXPRESSION.fullmatch(part):
                    shown, kind = part, "text"
                elif _is_domain(part) and not _is_mapping(job, place):
                    shown, kind = spell(part), "a mapping"
                else:
                    continue
                yield (
                    f"space: a choice of {key} holds {shown}, which the task would get as {kind}. "
                    "Sweep it as a key of its own, with `when:` if it goes with one choice. "
                    f"If {kind} is meant, write choice({spell(value)}, ...)"
                    + (f", or set {place} to a mapping in the config." if kind != "text" else ".")
                )


def _is_mapping(job: Job, key: str) -> bool:
    return isinstance(tree.lookup(job.config, key), dict)


def _parts(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield key, value
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{key}.{name}", item)


def _is_domain(value: Any) -> bool:
    fields = ({"low", "high"}, {"choices"}, {"domain"}, {"grid_search"})
    return isinstance(value, dict) and any(value.keys() >= names for names in fields)


class _Writer(NamedTuple):
    """A dimension or a plain override, with the keys of the config that it sets."""

    name: str  # the dimension's key, or the override's line
    swept: bool
    sometimes: set[str]
    always: set[str]


def _writers(job: Job, selecting: list[str]) -> Iterator[_Writer]:
    values = {key: _samples(d) for key, d in job.space.dimensions.items() if key not in job.groups}
    for key, lines, swept in changes(job, {key: found[0] for key, found in values.items()}):
        if lines[0] not in selecting:
            tried = values[key] if swept else [read_line(lines[0]).value]
            each = [written_keys(key, value) for value in tried]
            always = set() if swept and key in job.space.conditions else set.intersection(*each)
            yield _Writer(key if swept else lines[0], swept, set.union(*each), always)


def _overwritten(job: Job, selecting: list[str]) -> Iterator[str]:
    """Find dimensions whose keys a later override or dimension sets again.

    Overwriting a part is taken as meant if the override starts with `++` or `~`, or if either of
    two dimensions has a `when`.
    """
    writers, conditions = list(_writers(job, selecting)), job.space.conditions
    for index, (key, swept, own, _) in enumerate(writers):
        later = [w for w in writers[index + 1 :] if swept and _overlap(own, w.sometimes)]
        names = [f"the dimension {w.name}" if w.swept else w.name for w in later]
        if later and all(any(tree.is_under(a, b) for w in later for b in w.always) for a in own):
            yield (
                f"space: {key} would have no effect, as it is overwritten by "
                f"{' and '.join(names)}. Drop one of them, or give {key} last."
            )
            continue
        for writer, name in zip(later, names, strict=True):
            if writer.swept:
                meant = key in conditions or writer.name in conditions
                fix = f"Set it in only one of them, give {key} last, or give either a `when:`."
            else:
                meant = writer.name.startswith(("++", "~"))
                fix = f"Drop that override. If it is meant, write ++{writer.name.lstrip('+')}"
            if not meant:
                part = min(_overlap(own, writer.sometimes))
                yield f"space: {part}, which {key} sweeps, is overwritten by {name}. {fix}"


def _overlap(ours: set[str], theirs: set[str]) -> set[str]:
    """Give the keys that both set, itself or through a parent."""
    pairs = ((a, b) for a in ours for b in theirs if tree.is_under(a, b) or tree.is_under(b, a))
    return {max(pair, key=len) for pair in pairs}


def _samples(dimension: Dimension) -> list[Any]:
    """Pick the values that stand for a dimension: all, or of many an even spread."""
    if isinstance(dimension, Interval) and not dimension.integer:
        return [dimension.low]
    values = dimension.values
    if isinstance(dimension, Choice) and not dimension.ordered:
        return list(values[:: 1 + len(values) // _MOST_OTHERS])
    kinds = {type(v): v for v in values} if isinstance(dimension, Choice) else {}
    spread = values[:: 1 + len(values) // _MOST_NUMBERS]
    return list(dict.fromkeys([*spread, values[-1], *kinds.values()]))


def _points(space: Space, groups: list[str]) -> list[Tree]:
    """Give a few points in which each sample meets each option of each swept group."""
    options = [{key: value} for key in groups for value in space.dimensions[key].values]
    points: list[Tree] = []
    for key, dimension in space.dimensions.items():
        for value in _samples(dimension):
            for option in options if options and key not in groups else [{}]:
                wanted = {key: value, **option}
                for child in reversed(space.order):
                    when = space.conditions.get(child, {}) if child in wanted else {}
                    for parent, allowed in when.items():
                        tried = (v for v in space.dimensions[parent].values if v in allowed)
                        wanted.setdefault(parent, next(tried, space.dimensions[parent].values[0]))
                for point in points:
                    if all(repr(point.get(k, v)) == repr(v) for k, v in wanted.items()):
                        point |= wanted
                        break
                else:
                    points.append(wanted)
    return [space.from_unit([0] * len(space.dimensions), point) for point in points or [{}]]


class _Trials:
    """Applies sample points as trials would. Each set of files is composed only once."""

    def __init__(self, job: Job, faults: list[str]) -> None:
        self.job, self.faults = job, faults
        self.loader = Loader(job.snapshot)
        self.selecting = [
            str(line)
            for line in map(read_line, job.snapshot.overrides)
            if self.loader.selects(line)
        ]
        self.composed: dict[tuple[str, ...], DictConfig] = {}
        self.refused: set[str] = set()

    def check(self) -> None:
        for point in _points(self.job.space, self.job.groups):
            found = changes(self.job, point)
            chosen = [c for c in found if c.swept and c.key in self.job.groups]
            options = tuple(line for change in chosen for line in change.lines)
            config = deepcopy(self._compose(options))
            for change in found:
                key, lines, swept = change
                if change in chosen or lines[0] in self.selecting or key.startswith("hydra."):
                    continue
                try:
                    apply_overrides(config, lines)
                except (HydraException, OmegaConfBaseException, ValueError) as error:
                    if key not in self.refused:
                        self.refused.add(key)
                        what = f"space: {key} cannot be {spell(point[key])}" if swept else ""
                        self.faults.append(
                            (what or f"{lines[0]} cannot be applied")
                            + (f" with {' '.join(options)}" if options else "")
                            + f": {self._reason(key, error)}"
                        )

    def _compose(self, options: tuple[str, ...]) -> DictConfig:
        if options not in self.composed:
            with hydra_errors():
                config = self.loader.compose([*self.selecting, *options])
                self._check_sweeper(options, tree.plain(config.hydra.sweeper))
            self.composed[options] = job_part(config)
        return self.composed[options]

    def _check_sweeper(self, options: tuple[str, ...], sweeper: Tree) -> None:
        """Look for dimensions and settings under `hydra.sweeper` that the sweep has not read."""
        job = self.job
        if job.native:
            listed = (key.lstrip("+") for key, _ in tree.leaves(sweeper.get("params") or {}))
            fixed = (read_line(line).key for line in job.snapshot.overrides)
            decided = {*job.spec, *job.pinned, *fixed}
            if unread := [key for key in listed if key not in decided]:
                self.faults.append(
                    f"hydra.sweeper.params is not read by `python -m sweep`. To sweep "
                    f"{', '.join(unread)}, move it under `space`. To leave it unswept, give it "
                    f"one value on the shell: {' '.join(f'{key}=...' for key in unread)}"
                )
        elif options:
            unread = [k for k, v in tree.leaves(sweeper) if self.read.get(k) != v and v != {}]
            if unread:
                self.faults.append(
                    f"{' '.join(options)} changes the sweep's own settings (hydra.sweeper."
                    f"{unread[0]}), which are the same for all trials. Run one sweep for each "
                    "such option, or move its dimensions to one file, each with `when:`."
                )

    @cached_property
    def read(self) -> Tree:
        """What `hydra.sweeper` holds before any swept group is chosen."""
        master = self.loader.compose(self.selecting, skip_missing=True)
        return dict(tree.leaves(tree.plain(master.hydra.sweeper)))

    def _reason(self, key: str, error: BaseException) -> str:
        if isinstance(error, OverrideParseException):
            parent, _, name = key.rpartition(".")
            if parent and not _can_spell(key):
                return (
                    "Hydra's grammar cannot spell that key. Rename it, or sweep its parent over "
                    f"mappings, which are merged: `{parent}: [{{{name}: 1}}, {{{name}: 2}}]`."
                )
            return "Hydra's grammar cannot spell that. Use keys of letters, digits and _."
        cause = error.__cause__ or error
        reason = str(cause).splitlines()[0].rstrip(".")
        dimension = self.job.space.dimensions.get(key)
        if isinstance(cause, ReadonlyConfigError):
            fix = "Drop `frozen=True` from its dataclass, or do not sweep it."
        elif isinstance(dimension, Interval) and "converted to Integer" in reason:
            whole = f"int(interval({dimension.low:g},{dimension.high:g}))"
            fix = f"Sweep whole numbers: '{key}={f'tag(log,{whole})' if dimension.log else whole}'"
        elif isinstance(cause, KeyError | AttributeError) and " in struct" in reason:
            fix = f"Mend the name. To add new keys, sweep it as +{key}."
        else:
            fix = "Give it values that its place in the config accepts."
        return f"{reason}. {fix}"


def _can_spell(key: str) -> bool:
    try:
        read_line(f"{key}=1")
    except ValueError:
        return False
    return True
