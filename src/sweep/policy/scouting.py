"""Finds a point unlike all that were tried, for a sweep whose first trials have failed."""

import random
from collections.abc import Sequence

from sweep.space.dimensions import Choice, Dimension
from sweep.space.space import Params, Space

_DRAWS = 200


def unlike(space: Space, tried: Sequence[Params]) -> Params | None:
    """Give a point with as many new values as may be, or None if each key has had its range."""
    seen = {key: [p[key] for p in tried if key in p] for key in space.dimensions}
    units = [space.to_unit(point) for point in tried]
    wanted = {
        key: _untried(dimension, seen[key], [row[at] for row in units])
        for at, (key, dimension) in enumerate(space.dimensions.items())
    }
    rng = random.Random(len(tried))

    def draw() -> Params:
        given = {k: rng.choice(each) for k, each in wanted.items() if each and rng.random() < 0.9}
        return space.from_unit([rng.random() for _ in wanted], given)

    def novelty(point: Params) -> tuple[int, int]:
        return (
            sum(value in wanted[key] for key, value in point.items()),
            sum(value not in seen[key] for key, value in point.items()),
        )

    points = (draw() for _ in range(_DRAWS))
    new = (p for p in points if novelty(p)[0] and space.allows(p) and p not in tried)
    return max(new, key=novelty, default=None)


def _untried(dimension: Dimension, seen: list[object], units: list[float]) -> list[object]:
    """List a key's values that may be the only ones to work: its ends, or all without an order."""
    if isinstance(dimension, Choice) and not dimension.ordered:
        values = list(dimension.values)
    else:  # an interval's end is never drawn, so its half stands for it
        ends = (e for e in (0.0, 1.0) if dimension.size or not any(abs(u - e) < 0.5 for u in units))
        values = [dimension.from_unit(end) for end in ends]
    return [value for value in values if value not in seen]
