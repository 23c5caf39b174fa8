"""Proposes a wider or a narrower range for a parameter, written as a Hydra override."""

import math
import re
from dataclasses import replace
from itertools import pairwise

from sweep.config.overrides import spell
from sweep.space import Choice, Dimension, Interval

_FRACTION = re.compile(
    r"(?i)drop|(^|[._])(momentum|betas?\d?|gamma|rho|ema|p|prob|probability|ratio|frac|fraction"
    r"|smoothing|subsample|colsample|quantile|threshold|sparsity|discount)($|[._\[])"
)
_MOST_LISTED = 12


def ends(dimension: Dimension) -> tuple[float, float]:
    if isinstance(dimension, Choice):
        return min(dimension.values), max(dimension.values)
    return dimension.low, dimension.high


def without_prior(dimension: Dimension) -> Dimension:
    """Under a prior an unlikely value has a unit near 0 or 1, however far it is from a bound."""
    if isinstance(dimension, Choice):
        return replace(dimension, weights=())
    return replace(dimension, prior=None)


def widened(key: str, dimension: Dimension, upper: bool) -> Dimension | None:
    """Move one end of a numeric range outward. None if that end is a natural bound.

    No range crosses zero, a count stays at 1 or more, and a fraction stays below 1.
    """
    low, high = ends(dimension)
    end, other = (high, low) if upper else (low, high)
    if isinstance(dimension, Interval):
        whole = dimension.integer
        factor = min(high / low, 4 if whole else 10) if dimension.log else 0
        new = (end * factor if upper else end / factor) if factor else 2 * end - other
    else:
        whole = all(isinstance(value, int) for value in dimension.values)
        third, second, _ = sorted(dimension.values, reverse=not upper)[-3:]
        even = math.isclose(end - second, second - third)
        new = 2 * end - second if even or end * second <= 0 else end * end / second
    fraction = not whole and low >= 0 and high <= 1 and _FRACTION.search(key)
    if end == 0 or (fraction and end == 1):
        return None
    if fraction and new >= 1:
        new = (1 + end) / 2
    elif new * end <= 0:
        new = math.copysign(1, end) if whole else 0.0 if fraction else end / 10
    new = round(new) if whole else float(f"{new:.6g}")
    if low <= new <= high or (dimension.log and new <= 0):
        return None
    if isinstance(dimension, Choice):
        return replace(dimension, values=tuple(sorted([*dimension.values, new])))
    return replace(dimension, low=min(low, new), high=max(high, new))


def override(key: str, dimension: Dimension) -> str:
    """Write the override that sweeps a key over these values."""
    if isinstance(dimension, Interval):
        text = f"interval({dimension.low!r},{dimension.high!r})"
        text = f"int({text})" if dimension.integer else text
    else:
        values, text = dimension.values, f"choice({','.join(map(spell, dimension.values))})"
        if len(values) > _MOST_LISTED and all(type(value) is int for value in values):
            step, *others = {second - first for first, second in pairwise(values)}
            text = text if others else f"range({values[0]},{values[-1] + step},{step})"
    return f"{key}=tag(log,{text})" if dimension.log else f"{key}={text}"
