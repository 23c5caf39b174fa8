"""Parses the `space:` mapping, with all its faults in one report."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from sweep.errors import UsageError, did_you_mean
from sweep.space.dimensions import Choice, Dimension, spell
from sweep.space.domains import FIELDS, parse_domain
from sweep.space.space import Space

MAX_DIMENSIONS = 200


def parse_space(spec: Mapping[str, Any]) -> Space:
    if not isinstance(spec, Mapping):
        raise UsageError("space must map keys to domains, as in `model.lr: interval(0, 1)`.")
    pairs = list(flatten_spec(spec))
    if len(pairs) > MAX_DIMENSIONS:
        raise UsageError(f"The space has {len(pairs)} keys. Sweep at most {MAX_DIMENSIONS}.")
    entries = dict(pairs)
    keys = [key for key, _ in pairs]
    faults = {key: "it is given twice. Keep one." for key in entries if keys.count(key) > 1}
    dimensions: dict[str, Dimension] = {}
    for key, entry in entries.items():
        try:
            dimensions[key] = parse_domain(entry)
        except ValueError as error:
            faults[key] = str(error)
    conditions = {}
    for key in dimensions:
        if isinstance(entries[key], Mapping) and "when" in entries[key]:
            try:
                conditions[key] = _condition(entries[key]["when"], entries, dimensions)
            except ValueError as error:
                faults[key] = str(error)
    try:
        TopologicalSorter(conditions).prepare()
    except CycleError as error:
        cycle = error.args[1]
        faults[cycle[0]] = f"its condition depends on itself ({' > '.join(cycle)}). Drop one when."
    if faults:
        lines = [f"  {key}: {fault}" for key, fault in faults.items()]
        raise UsageError("\n".join(["The search space cannot be used:", *lines]))
    return Space(dimensions, conditions)


def flatten_spec(spec: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """List dotted keys with their entries, whether the spec dots its keys or nests them."""
    for name, entry in spec.items():
        if isinstance(entry, Mapping) and entry and not _is_domain(entry):
            yield from flatten_spec(entry, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", entry


def _is_domain(entry: Mapping[str, Any]) -> bool:
    # A user's config may well have keys named step, log, type, weights or prior.
    return any(name in entry for name in set(FIELDS) - {"step", "log", "type", "weights", "prior"})


def _condition(
    when: Any, entries: Mapping[str, Any], dimensions: Mapping[str, Dimension]
) -> dict[str, Choice]:
    if not isinstance(when, Mapping) or not when:
        raise ValueError("when must map swept keys to values, as in `when: {optimizer: sgd}`.")
    condition = {}
    for parent, wanted in when.items():
        if parent not in entries:
            hint = did_you_mean(str(parent), entries) or " Sweep it too, or drop the condition."
            raise ValueError(f"its condition names {parent}, which is not swept.{hint}")
        if (dimension := dimensions.get(parent)) is None:
            continue  # that entry's own fault is in the report
        if not isinstance(dimension, Choice):
            raise ValueError(f"its condition names {parent}. Make that a choice or a range.")
        allowed = []
        for value in wanted if isinstance(wanted, list | tuple) and wanted else [wanted]:
            try:
                allowed.append(dimension.member(value))
            except ValueError:
                # A parent pinned to another value just switches this parameter off.
                if dimension.size == 1:
                    allowed.append(value)
                    continue
                raise ValueError(
                    f"its condition needs {parent}={spell(value)}, which is never tried. "
                    f"Use one of: {dimension.describe()}."
                ) from None
        condition[parent] = Choice(tuple(allowed))
    return condition
