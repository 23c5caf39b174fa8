"""Finds the part of the search space in which some trials lie, and few of the others."""

import math
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

from sweep.record.state import Trial
from sweep.space import Choice, Dimension, Space
from sweep.space.dimensions import is_number, spell
from sweep.text import printable, value_text

# Twice the log likelihood ratio. Chance reaches it in under 1% of sweeps of ten parameters.
_CLEAR = 17
_COVER = 0.8  # of the trials to be explained
_MOST_CONDITIONS = 2


class Condition(NamedTuple):
    key: str
    relation: str  # "=", ">=" or "<="
    value: Any

    def __str__(self) -> str:
        return f"{printable(self.key)} {self.relation} {value_text(self.value)}"

    def holds(self, value: Any) -> bool:
        if self.relation == "=":
            return spell(value) == spell(self.value)
        return is_number(value) and (
            value >= self.value if self.relation == ">=" else value <= self.value
        )

    def removed_from(self, dimension: Dimension, kept: list[Any]) -> Dimension | None:
        """Cut these values out, given some that may stay. None if all or none would go."""
        if isinstance(dimension, Choice):
            values = tuple(value for value in dimension.values if not self.holds(value))
            return replace(dimension, values=values) if 0 < len(values) < dimension.size else None
        kept = [x for x in kept if is_number(x) and dimension.low < x < dimension.high]
        if not kept or not (self.holds(dimension.low) or self.holds(dimension.high)):
            return None
        end = max(kept) if self.relation == ">=" else min(kept)
        end = end if dimension.integer else float(f"{end:.3g}")
        return (
            replace(dimension, high=end) if self.relation == ">=" else replace(dimension, low=end)
        )


def find_region(
    trials: list[Trial], marked: Set[int], space: Space
) -> tuple[list[Condition], list[Trial]]:
    """Give the conditions that set the marked trials apart, and all trials that meet them."""
    conditions: list[Condition] = []
    while len(conditions) < _MOST_CONDITIONS:
        found = [
            (_evidence(hits, size, total, len(trials)), condition)
            for total in [sum(trial.number in marked for trial in trials)]
            for key, dimension in space.dimensions.items()
            for condition, hits, size in _splits(trials, marked, key, dimension)
            if hits >= _COVER * len(marked) and hits * len(trials) > total * size
        ]
        evidence, best = max(found, key=lambda pair: pair[0], default=(0.0, None))
        if best is None or evidence < _CLEAR:
            break
        conditions.append(best)
        trials = [t for t in trials if best.key in t.params and best.holds(t.params[best.key])]
    return conditions, trials


def _splits(
    trials: list[Trial], marked: Set[int], key: str, dimension: Dimension
) -> Iterator[tuple[Condition, int, int]]:
    """List each condition on a key, with how many marked trials and how many in all meet it."""
    users = [(trial, repr(trial.params[key])) for trial in trials if key in trial.params]
    values = {name: trial.params[key] for trial, name in users}
    sizes = Counter(name for _, name in users)
    hits = Counter(name for trial, name in users if trial.number in marked)
    unordered = isinstance(dimension, Choice) and not dimension.ordered
    if unordered or not all(map(is_number, values.values())):
        yield from ((Condition(key, "=", values[name]), hits[name], sizes[name]) for name in hits)
        return
    for relation in (">=", "<="):
        hit = size = 0
        for name in sorted(values, key=values.__getitem__, reverse=relation == ">="):
            hit, size = hit + hits[name], size + sizes[name]
            if hits[name]:
                yield Condition(key, relation, values[name]), hit, size


def _evidence(hits: int, size: int, all_hits: int, all_size: int) -> float:
    """Give the G statistic for a rate of hits that differs between a part and the rest."""

    def likelihood(some: int, total: int) -> float:
        return sum(part * math.log(part / total) for part in (some, total - some) if part)

    split = likelihood(hits, size) + likelihood(all_hits - hits, all_size - size)
    return 2 * (split - likelihood(all_hits, all_size))
