"""The values of one parameter, laid out on [0, 1] so that a uniform draw is a fair one."""

import json
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeGuard

_SHOWN = 16


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def spell(value: Any) -> str:
    """Write a value as JSON, which tells 1 from 1.0, true and "1"."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=repr)


@dataclass(frozen=True)
class Interval:
    """Numbers from low to high, both included."""

    low: float
    high: float
    log: bool = False
    integer: bool = False
    # ("normal", mu, sigma), of the logarithm on a log scale; or ("beta", a, b) over the range.
    prior: tuple[str, float, float] | None = None

    @property
    def size(self) -> int | None:
        return int(self.high - self.low) + 1 if self.integer else None

    @property
    def values(self) -> Sequence[int]:
        """The members of an integer interval."""
        return range(int(self.low), int(self.high) + 1)

    @cached_property
    def span(self) -> tuple[float, float]:
        """What 0 and 1 stand for. The margin gives the outer integers their full share."""
        margin = 0.5 if self.integer else 0.0
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def member(self, value: Any) -> Any:
        """Give the value as this dimension holds it. Raises ValueError if it does not."""
        inside = is_number(value) and self.low <= value <= self.high
        if not inside or (self.integer and value != int(value)):
            raise ValueError(value)
        return int(value) if self.integer else float(value)

    def to_unit(self, value: float) -> float:
        start, end = self.span
        share = ((math.log(value) if self.log else value) - start) / (end - start)
        return self._by_prior(share, inverse=False)

    def from_unit(self, unit: float) -> float:
        start, end = self.span
        value = start + self._by_prior(unit, inverse=True) * (end - start)
        value = math.exp(value) if self.log else value
        if unit <= 0 or unit >= 1:
            value = self.low if unit <= 0 else self.high
        value = min(max(value, self.low), self.high)
        return round(value) if self.integer else float(value)

    def _by_prior(self, share: float, inverse: bool) -> float:
        """Turn a share of the span into the probability below it, or the reverse."""
        if not self.prior or not 0 < share < 1:
            return share
        from scipy import special

        (kind, a, b), (start, end) = self.prior, self.span
        if kind == "beta":
            return float((special.betaincinv if inverse else special.betainc)(a, b, share))
        low, high = special.ndtr((start - a) / b), special.ndtr((end - a) / b)
        if inverse:
            return float(a + b * special.ndtri(low + share * (high - low)) - start) / (end - start)
        return float((special.ndtr((start + share * (end - start) - a) / b) - low) / (high - low))

    def describe(self) -> str:
        low, high = (str(x) if self.integer else f"{x:.12g}" for x in (self.low, self.high))
        prior = ", {}({:g}, {:g})".format(*self.prior) if self.prior else ""
        return f"{'integers ' * self.integer}{low} to {high}{', log scale' * self.log}{prior}"


@dataclass(frozen=True)
class Choice:
    """Listed values. Ordered ones are numbers, and a model takes neighbours to be alike."""

    values: tuple[Any, ...]
    ordered: bool = False
    log: bool = False
    weights: tuple[float, ...] = ()  # how likely each value is

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def _ranked(self) -> Sequence[Any]:
        return sorted(self.values) if self.ordered else self.values

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {spell(value): rank for rank, value in enumerate(self._ranked)}

    @cached_property
    def edges(self) -> list[float]:
        """Where each value's share of [0, 1] begins, and the last one's ends."""
        if self.weights:
            ranked = sorted(zip(map(self.rank, self.values), self.weights, strict=True))
            sums = [0.0, *accumulate(weight for _, weight in ranked)]
            return [each / sums[-1] for each in sums]
        if not self.log or self.size == 1:
            return [rank / self.size for rank in range(self.size + 1)]
        logs = [math.log(value) for value in self._ranked]
        padded = [2 * logs[0] - logs[1], *logs, 2 * logs[-1] - logs[-2]]
        edges = [(a + b) / 2 for a, b in pairwise(padded)]
        return [(edge - edges[0]) / (edges[-1] - edges[0]) for edge in edges]

    def rank(self, value: Any) -> int:
        spellings = [value]
        if is_number(value) and math.isfinite(value) and value == int(value):
            spellings += [int(value), float(value)]
        for candidate in spellings:
            if (rank := self._ranks.get(spell(candidate))) is not None:
                return rank
        raise ValueError(value)

    def __contains__(self, value: Any) -> bool:
        try:
            self.rank(value)
        except ValueError:
            return False
        return True

    def member(self, value: Any) -> Any:
        """Give the value as this dimension holds it. Raises ValueError if it does not."""
        return self._ranked[self.rank(value)]

    def to_unit(self, value: Any) -> float:
        rank = self.rank(value)
        return (self.edges[rank] + self.edges[rank + 1]) / 2

    def from_unit(self, unit: float) -> Any:
        return self._ranked[min(max(bisect_right(self.edges, unit) - 1, 0), self.size - 1)]

    def describe(self) -> str:
        if self.size <= _SHOWN:
            text = ", ".join(map(_show, self.values))
        else:
            first = ", ".join(map(_show, self.values[:4]))
            text = f"{first}, ..., {_show(self.values[-1])} ({self.size:,} values)"
        return text + ", log scale" * self.log + ", weighted" * bool(self.weights)


Dimension = Interval | Choice


def _show(value: Any) -> str:
    word = isinstance(value, str) and value[:1].isalpha() and not set(value) & set(", \n")
    return value if word and value not in ("null", "true", "false") else spell(value)
