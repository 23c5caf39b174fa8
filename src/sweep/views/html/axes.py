"""Lays a parameter out along a chart's axis: as numbers, or as one tick a value."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweep.space import Choice, Dimension
from sweep.space.dimensions import is_number, spell
from sweep.text import printable, value_text

MOST_CATEGORIES = 12


class Axis:
    """Has room for each value that was tried, though the space may no longer hold it."""

    def __init__(
        self, key: str, dimensions: Sequence[Dimension], points: Sequence[Mapping[str, Any]]
    ) -> None:
        self._key = key
        tried = [params[key] for params in points if key in params]
        named = [isinstance(each, Choice) and not each.ordered for each in dimensions]
        few = [(each.size or MOST_CATEGORIES + 1) <= MOST_CATEGORIES for each in dimensions]
        listed = [d.values for d, *short in zip(dimensions, named, few, strict=True) if any(short)]
        values = list({repr(v): v for each in (*listed, tried) for v in each}.values())
        if not any(named) and all(map(is_number, values)):
            values = sorted(values) if all(few) and len(values) <= 2 * MOST_CATEGORIES else []
        self._ticks = {repr(value): index for index, value in enumerate(values)}
        self._labels = [value_text(value) for value in values]
        if len(set(self._labels)) < len(values):
            self._labels = [printable(spell(value)) for value in values]
        self.layout = {
            "name": printable(key),
            "log": not values and any(d.log for d in dimensions) and all(x > 0 for x in tried),
            "ticks": self._labels or None,
            "ordered": not any(named),
        }

    def position(self, params: Mapping[str, Any]) -> float | None:
        if self._key not in params:
            return None
        value = params[self._key]
        return self._ticks[repr(value)] if self._ticks else value
