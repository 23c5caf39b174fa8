"""Chooses the few points of a space at which a probe trains."""

import math
import random
from collections.abc import Callable
from itertools import chain

from sweep.space.dimensions import Choice, spell
from sweep.space.space import Params, Space

_SPLITS = 2  # ways to set half of the keys high and the other half low
_DRAWS = 1000


def corners(space: Space, allows: Callable[[Params], bool]) -> list[Params]:
    """List the centre, all keys low, all keys high, and up to four mixtures of low and high.

    Any two of four neighbouring keys meet at all their ends, as a wide model and a small batch
    must. Values that have no order take turns. A forbidden point yields to a near allowed one.
    """
    keys = range(len(space.dimensions))
    rows = [[level for _ in keys] for level in (0.5, 0.0, 1.0)]
    rows += [
        [float(key >> bit & 1 ^ flip) for key in keys] for bit in range(_SPLITS) for flip in (0, 1)
    ]
    for key, dimension in enumerate(space.dimensions.values()):
        if isinstance(dimension, Choice) and not dimension.ordered and dimension.size > 2:
            for turn, row in enumerate(rows):
                row[key] = dimension.to_unit(dimension.values[turn % dimension.size])
    rng = random.Random(0)
    draws = [[rng.random() for _ in keys] for _ in range(_DRAWS)]

    def nearest(row: list[float]) -> Params | None:
        others = sorted(draws, key=lambda draw: math.dist(draw, row))
        return next(filter(allows, map(space.from_unit, chain([row], others))), None)

    found = (point for point in map(nearest, rows) if point is not None)
    return list({spell(point): point for point in found}.values())
