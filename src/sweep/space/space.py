"""Dimensions, and the conditions under which each is used."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from sweep.errors import UsageError, did_you_mean
from sweep.space.constraints import Constraint
from sweep.space.dimensions import Choice, Dimension, Interval, is_number, spell

Params = dict[str, Any]
_BEYOND = 1.0  # how far outside its range a coordinate may lie
_MOST_COUNTED = 100_000  # points that are checked one by one against the constraints


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Dimension]
    # A parameter is used only when each key that it lists has one of the listed values.
    conditions: dict[str, dict[str, Choice]] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()  # those that a point alone decides

    @cached_property
    def order(self) -> list[str]:
        """The keys, each after those that its condition names."""
        graph = {key: self.conditions.get(key, ()) for key in self.dimensions}
        return list(TopologicalSorter(graph).static_order())

    @cached_property
    def size(self) -> int | None:
        """The number of points, or None if there is no end to them."""
        if any(dimension.size is None for dimension in self.dimensions.values()):
            return None
        # Points so far, counted by the set of later parameters that they have switched off.
        counts: Counter[frozenset[str]] = Counter({frozenset(): 1})
        for key in self.order:
            children = {c: when[key] for c, when in self.conditions.items() if key in when}
            dimension = self.dimensions[key]
            effects: Counter[frozenset[str]] = Counter({frozenset(): dimension.size or 0})
            if children:
                effects = Counter(
                    frozenset(c for c, allowed in children.items() if value not in allowed)
                    for value in dimension.values
                )
            before, counts = counts, Counter()
            for off, count in before.items():
                for more, ways in ({frozenset(children): 1} if key in off else effects).items():
                    counts[(off | more) - {key}] += count * ways
        if self.constraints and counts.total() <= _MOST_COUNTED:
            return sum(1 for _ in self.points())
        return counts.total()

    def broken(self, params: Mapping[str, Any]) -> list[str]:
        """List the constraints that a point breaks."""
        return [each.text for each in self.constraints if (each.excess(params, {}) or 0) > 0]

    def allows(self, params: Mapping[str, Any]) -> bool:
        """Say whether a point meets the constraints."""
        return not self.broken(params)

    def offers(self, params: Mapping[str, Any]) -> bool:
        """Say whether a point lies in the space and meets its constraints."""
        return self.contains(params) and self.allows(params)

    def is_active(self, key: str, params: Mapping[str, Any]) -> bool:
        return all(
            parent in params and params[parent] in allowed
            for parent, allowed in self.conditions.get(key, {}).items()
        )

    def from_unit(self, units: Sequence[float], given: Mapping[str, Any] | None = None) -> Params:
        """Give the point at one coordinate in [0, 1] per dimension, except for the values given."""
        coordinates = dict(zip(self.dimensions, units, strict=True))
        params: Params = {}
        for key in self.order:
            if self.is_active(key, params):
                dimension = self.dimensions[key]
                if given and key in given:
                    params[key] = dimension.member(given[key])
                else:
                    params[key] = dimension.from_unit(float(coordinates[key]))
        return self._tidy(params)

    def to_unit(self, params: Mapping[str, Any]) -> list[float]:
        """Give a point's coordinates, with NaN for the parameters that it does not use.

        A number from before the space was narrowed lies outside [0, 1], or at its end.
        """
        return [
            _unit(d, params[k]) if k in params else math.nan for k, d in self.dimensions.items()
        ]

    def can_place(self, params: Mapping[str, Any]) -> bool:
        """Say whether a point, though it may lie outside the space, has coordinates."""
        dimensions = self.dimensions
        return all(
            k in dimensions and not math.isnan(_unit(dimensions[k], v)) for k, v in params.items()
        )

    def points(self) -> Iterator[Params]:
        """List every point of a finite space, the last key varying fastest."""

        def extend(params: Params, keys: list[str]) -> Iterator[Params]:
            if not keys:
                yield self._tidy(params)
            elif not self.is_active(keys[0], params):
                yield from extend(params, keys[1:])
            else:
                for value in self.dimensions[keys[0]].values:
                    yield from extend({**params, keys[0]: value}, keys[1:])

        return filter(self.allows, extend({}, self.order))

    def holds(self, key: str, value: Any) -> bool:
        try:
            self.dimensions[key].member(value)
        except (KeyError, ValueError):
            return False
        return True

    def contains(self, params: Mapping[str, Any]) -> bool:
        return not self.faults(params)

    def faults(self, params: Mapping[str, Any], partial: bool = False) -> list[str]:
        """Say why this is not a point of the space, or with `partial` a part of one."""
        faults = []
        for key, value in params.items():
            if key not in self.dimensions:
                faults.append(f"{key} is not swept.{did_you_mean(str(key), self.dimensions)}")
            elif not self.is_active(key, params):
                faults.append(f"{key} is used only {self._when(key)}. Set that too, or drop it.")
            elif not self.holds(key, value):
                domain = self.dimensions[key].describe()
                faults.append(f"{key}={spell(value)} is outside its domain: {domain}.")
        if not partial:
            missing = (k for k in self.dimensions if k not in params and self.is_active(k, params))
            faults += [f"{key} has no value." for key in missing]
        return faults

    def check_points(self, points: Sequence[Mapping[str, Any]]) -> list[Params]:
        """Check first points, which may leave keys out, and turn nested keys into dotted ones."""
        faults, checked = [], []
        for index, point in enumerate(points):
            if isinstance(point, Mapping):
                checked.append(self._flatten(point))
                found = self.faults(checked[-1], partial=True)
            else:
                found = [f"{spell(point)} is not a mapping such as {{model.lr: 0.01}}."]
            faults += [f"  sweep.first_points[{index}]: {fault}" for fault in found]
        if faults:
            raise UsageError("\n".join(["First points must lie in the search space:", *faults]))
        return checked

    def describe(self) -> list[tuple[str, str]]:
        return [
            (key, d.describe() + (f"; {self._when(key)}" if key in self.conditions else ""))
            for key, d in self.dimensions.items()
        ]

    def _when(self, key: str) -> str:
        return "when " + " and ".join(
            f"{parent} is {'one of ' * (allowed.size > 1)}{allowed.describe()}"
            for parent, allowed in self.conditions[key].items()
        )

    def _tidy(self, params: Params) -> Params:
        return {key: deepcopy(params[key]) for key in self.dimensions if key in params}

    def _flatten(self, point: Mapping[str, Any], prefix: str = "") -> Params:
        flat: Params = {}
        for name, value in point.items():
            key = f"{prefix}{name}"
            if key not in self.dimensions and isinstance(value, Mapping) and value:
                flat |= self._flatten(value, f"{key}.")
            else:
                flat[key] = value
        return flat


def _unit(dimension: Dimension, value: Any) -> float:
    if isinstance(dimension, Interval) and is_number(value):
        unit = dimension.to_unit(value) if value > 0 or not dimension.log else -math.inf
        return min(max(unit, -_BEYOND), 1 + _BEYOND)
    if isinstance(dimension, Choice) and value in dimension:
        return dimension.to_unit(value)
    if isinstance(dimension, Choice) and dimension.ordered and is_number(value):
        return dimension.to_unit(min(dimension.values, key=lambda each: abs(each - value)))
    return math.nan
