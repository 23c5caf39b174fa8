"""Translates a parameter of a W&B sweep file into a domain. A fault is a ValueError."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist
from typing import Any

from sweep.config.command import as_from_wandb
from sweep.config.settings.read import show
from sweep.errors import did_you_mean
from sweep.space import Interval
from sweep.space.dimensions import is_number, spell
from sweep.space.domains import parse_domain

_RANGE: dict[str, Any] = {"min": None, "max": None}
_NORMAL = {"mu": 0.0, "sigma": 1.0}
# By distribution: its fields, with their defaults. Each of these also has a rounded form.
_CONTINUOUS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("uniform", "log_uniform", "log_uniform_values"), _RANGE),
    **dict.fromkeys(("normal", "log_normal"), _NORMAL),
    "beta": {"a": 1, "b": 1},
}
_FIELDS: dict[str, dict[str, Any]] = {
    "constant": {"value": None},
    "categorical": {"values": None},
    "categorical_w_probabilities": {"values": None, "probabilities": None},
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), _RANGE),
    **_CONTINUOUS,
    **{f"q_{name}": fields | {"q": 1} for name, fields in _CONTINUOUS.items()},
}
_SIGMAS = NormalDist().inv_cdf(1 - 1e-5)  # at which a normal is cut off
_MOST_WEIGHTED = 5000


def domain(entry: Any, grid: bool) -> dict[str, Any]:
    if not isinstance(entry, dict):
        key = "values" if isinstance(entry, list) else "value"
        raise ValueError(f"it is {show(entry)}. Write it as  {key}: {show(entry)}")
    kind = str(entry.get("distribution") or _implied(entry))
    if kind not in _FIELDS:
        raise ValueError(f"{kind} is no distribution of W&B's.{did_you_mean(kind, _FIELDS)}")
    kind += "_w_probabilities" * (kind == "categorical" and "probabilities" in entry)
    known = _FIELDS[kind]
    if stray := sorted(map(str, entry.keys() - {"distribution", *known})):
        raise ValueError(f"{kind} has no {stray[0]}. Its fields are {', '.join(known)}.")
    if absent := [name for name, value in known.items() if value is None and name not in entry]:
        raise ValueError(f"{kind} needs {' and '.join(absent)}.")
    given = as_from_wandb(known | entry)
    if kind == "constant":
        return {"choices": [given["value"]]}
    if kind.startswith("categorical"):
        return _categorical(given["values"], given.get("probabilities"))
    for name in known:
        if not is_number(given[name]) or not math.isfinite(given[name]):
            raise ValueError(f"{name} is {show(given[name])}, but must be a number.")
        if name in ("sigma", "a", "b", "q") and given[name] <= 0:
            raise ValueError(f"{name} must be above 0.")
    if "min" in given and given["min"] >= given["max"]:
        raise ValueError("min must be less than max. For one number, write  value: ...")
    found = _continuous(kind.removeprefix("q_"), given)
    if grid and kind == "q_uniform":  # W&B's grid counts from min, and leaves out max
        return {"domain": f"range({given['min']!r}, {given['max']!r}, {given['q']!r})"}
    return _rounded(found, given["q"]) if "q" in known else found


def _implied(entry: dict[str, Any]) -> str:
    if "values" in entry or "value" in entry:
        return "categorical" if "values" in entry else "constant"
    if not entry.keys() & _RANGE.keys():
        raise ValueError("give it value, values, min and max, or a distribution.")
    return "int_uniform" if all(type(entry.get(end)) is int for end in _RANGE) else "uniform"


def _categorical(values: Any, probabilities: Any) -> dict[str, Any]:
    if not isinstance(values, list) or not values:
        raise ValueError("values must be a list of one or more.")
    weights = [1] * len(values) if probabilities is None else probabilities
    fits = isinstance(weights, list) and len(weights) == len(values)
    if not fits or not all(is_number(weight) and weight >= 0 for weight in weights):
        raise ValueError("probabilities must hold a number of at least 0 for each of its values.")
    sums: dict[str, float] = defaultdict(float)
    for value, weight in zip(values, weights, strict=True):
        sums[spell(value)] += weight
    kept = {spell(value): value for value in values if sums[spell(value)]}
    if len({sums[text] for text in kept}) == 1:
        return {"choices": list(kept.values())}
    return {"choices": list(kept.values()), "weights": [sums[text] for text in kept]}


def _continuous(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    if kind == "beta":
        return {"low": 0.0, "high": 1.0, "prior": {"beta": [given["a"], given["b"]]}}
    if kind.endswith("normal"):
        mu, sigma, log = given["mu"], given["sigma"], kind == "log_normal"
        low, high = (
            math.exp(x) if log else x for x in (mu - _SIGMAS * sigma, mu + _SIGMAS * sigma)
        )
        return {"low": low, "high": high, "log": log, "prior": {"normal": [mu, sigma]}}
    low, high = given["min"], given["max"]
    if kind.endswith("log_uniform") and _are_values(low, high):
        raise ValueError(
            f"{kind} takes its min and max for exponents of e, but {low:g} and {high:g} look like "
            f"values. Write  distribution: {'q_' * ('q' in given)}{kind}_values"
        )
    if kind == "log_uniform":  # its bounds are exponents
        low, high = math.exp(low), math.exp(high)
    elif kind == "inv_log_uniform":
        low, high = math.exp(-high), math.exp(-low)
    number = "int" if kind == "int_uniform" else "float"
    return {"low": low, "high": high, "log": "log" in kind, "type": number}


def _are_values(low: float, high: float) -> bool:
    """Say whether no one would mean these bounds as exponents."""
    return 0 < low <= 0.1 or (low >= 0 and high <= 1 and high - low < 1) or high > 25 or low < -700


def _rounded(continuous: dict[str, Any], q: float) -> dict[str, Any]:
    """List the multiples of q that a draw is rounded to, each as likely as it is then."""
    interval = parse_domain(continuous)
    assert isinstance(interval, Interval)
    first, last = round(interval.low / q), round(interval.high / q)

    def multiple(count: int) -> float:
        return type(q)(count * Fraction(str(q)))

    if last - first >= _MOST_WEIGHTED:
        ends = {"low": multiple(max(first, 1) if interval.log else first), "high": multiple(last)}
        if "prior" in continuous:
            raise ValueError(f"it has over {_MOST_WEIGHTED:,} values. Raise q, or drop the q_.")
        plain = type(q) is int and q == 1
        return ends | {"log": interval.log} | ({"type": "int"} if plain else {"step": q})
    edges = [0.0, *(interval.to_unit((count + 0.5) * q) for count in range(first, last)), 1.0]
    weights = [high - low if high - low > 1e-12 else 0 for low, high in pairwise(edges)]
    return _categorical([multiple(count) for count in range(first, last + 1)], weights)
