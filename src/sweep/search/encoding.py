"""Encodes rows of unit coordinates as the features that a model sees."""

import numpy as np

from sweep.space import Choice, Dimension, Space

_WIDEST = 16  # columns for one unordered choice


class Encoding:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._column = {key: column for column, key in enumerate(space.dimensions)}
        self._edges = {
            key: np.array(d.edges) for key, d in space.dimensions.items() if isinstance(d, Choice)
        }
        self._tables = {key: self._table(key) for key in self._edges}
        self._allowed = {
            key: {parent: self._ranks_of(parent, allowed) for parent, allowed in when.items()}
            for key, when in space.conditions.items()
        }
        self.unordered = np.array(
            [isinstance(d, Choice) and not d.ordered for d in space.dimensions.values()]
        )

    def features(self, units: np.ndarray) -> np.ndarray:
        """Encode rows of unit coordinates. Those of the same point get the same features."""
        units = np.nan_to_num(units, nan=0.5)
        ranks, active, columns = {}, {}, []
        for key in self._space.order:
            unit = units[:, self._column[key]]
            if key in self._edges:
                ranks[key] = np.searchsorted(self._edges[key][1:-1], unit, side="right")
                column = self._tables[key][ranks[key]]
            else:
                column = _snap(self._space.dimensions[key], unit)[:, None]
            active[key] = np.ones(len(units), bool)
            for parent, allowed in self._allowed.get(key, {}).items():
                active[key] &= active[parent] & allowed[ranks[parent]]
            columns.append(np.where(active[key][:, None], column, 0.5))
        return np.hstack(columns)

    def allowed(self, units: np.ndarray) -> np.ndarray:
        """Say which rows meet the space's constraints."""
        space = self._space
        if not space.constraints:
            return np.ones(len(units), bool)
        return np.array([space.allows(space.from_unit(row)) for row in units.tolist()])

    def _table(self, key: str) -> np.ndarray:
        """Give the features of each value of a choice. Unordered ones lie about 1 apart."""
        dimension, edges = self._space.dimensions[key], self._edges[key]
        size = len(edges) - 1
        if size <= 2 or (isinstance(dimension, Choice) and dimension.ordered):
            return (edges[:-1, None] + edges[1:, None]) / 2
        if size <= _WIDEST:
            return 0.5 + np.eye(size) / np.sqrt(2)
        return np.random.default_rng(0).normal(0.5, (2 * _WIDEST) ** -0.5, (size, _WIDEST))

    def _ranks_of(self, parent: str, allowed: Choice) -> np.ndarray:
        dimension = self._space.dimensions[parent]
        assert isinstance(dimension, Choice)
        mask = np.zeros(dimension.size, bool)
        mask[[dimension.rank(value) for value in dimension.values if value in allowed]] = True
        return mask


def _snap(dimension: Dimension, unit: np.ndarray) -> np.ndarray:
    if isinstance(dimension, Choice) or not dimension.integer:
        return unit
    start, end = dimension.span
    value = start + unit * (end - start)
    value = np.round(np.exp(value) if dimension.log else value)
    value = np.clip(value, dimension.low, dimension.high)
    return ((np.log(value) if dimension.log else value) - start) / (end - start)
