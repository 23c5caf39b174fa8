"""Reads a Tune `param_space` as one of our spaces."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from decimal import Decimal
from typing import Any

from ray.tune.search import sample

from sweep.errors import UsageError
from sweep.search.base import Params
from sweep.space import Choice, Dimension, Interval, Space
from sweep.space.dimensions import is_number

_Path = tuple[Any, ...]
_MOST_STEPS = 100_000


class TuneSpace:
    """Maps between Tune's configs and our points.

    Choices may be any object, so those that are not all numbers are searched by position.
    """

    def __init__(self, param_space: Mapping[str, Any]) -> None:
        self._template = param_space
        self._paths: dict[str, _Path] = {}
        self._options: dict[str, Sequence[Any]] = {}
        dimensions = {}
        for path, domain in _domains(param_space, ()):
            key = "/".join(map(str, path))
            if key in self._paths:
                raise UsageError(f"Two parameters are both called {key}. Rename one.")
            self._paths[key] = path
            dimensions[key] = self._dimension(key, domain)
        self.space = Space(dimensions)

    def config(self, params: Params) -> dict[str, Any]:
        config = dict(self._template)
        for key, value in params.items():
            *parents, leaf = self._paths[key]
            node: Any = config
            for name in parents:
                node[name] = list(node[name]) if isinstance(node[name], tuple) else copy(node[name])
                node = node[name]
            node[leaf] = self._options[key][value] if key in self._options else value
        return config

    def params(self, config: Mapping[str, Any]) -> Params:
        """Extract the part of a point that a nested or flat config gives."""
        params = {}
        for key, path in self._paths.items():
            value: Any = config
            try:
                for name in (key,) if key in config else path:
                    value = value[name]
            except (KeyError, IndexError):
                continue
            if key in self._options and value not in self._options[key]:
                raise UsageError(f"{key}={value!r} is not one of that parameter's choices.")
            params[key] = self._options[key].index(value) if key in self._options else value
        return params

    def _dimension(self, key: str, domain: Any) -> Dimension:
        if isinstance(domain, Mapping | sample.Categorical):
            values = (
                list(domain["grid_search"]) if isinstance(domain, Mapping) else domain.categories
            )
            if any(_domains(list(values), ())):
                raise UsageError(
                    f"{key} has a domain among its choices, which cannot be searched. Make that "
                    "domain a parameter of its own, and choose between the two in the trainable."
                )
            if all(map(is_number, values)):
                return Choice(tuple(dict.fromkeys(values)), ordered=True)
            self._options[key] = values
            return Choice(tuple(range(len(values))))
        sampler, step = domain.get_sampler(), None
        if isinstance(sampler, sample.Quantized):
            step, sampler = sampler.q, sampler.sampler
        if not isinstance(sampler, sample.Uniform | sample.LogUniform):
            raise UsageError(
                f"{key} has a domain that cannot be searched. Use tune.uniform, loguniform, "
                "randint, lograndint, their q- forms, or choice."
            )
        log, integer = isinstance(sampler, sample.LogUniform), isinstance(domain, sample.Integer)
        if step is None or (integer and step == 1):
            # Tune leaves out an integer range's end, unless it has a step above one.
            low, high = domain.lower, domain.upper - integer
            return Interval(low, high, log, integer) if low < high else Choice((low,))
        unit = Decimal(str(step))
        first, last = (Decimal(str(bound)) / unit for bound in (domain.lower, domain.upper))
        multiples = range(math.ceil(first), math.floor(last) + 1)
        if len(multiples) > _MOST_STEPS:
            raise UsageError(f"{key} has over {_MOST_STEPS:,} steps. Leave out its step size.")
        kind = int if integer else float
        return Choice(tuple(kind(n * unit) for n in multiples), ordered=True, log=log)


def _domains(node: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(node, sample.Domain) or (isinstance(node, Mapping) and "grid_search" in node):
        yield path, node
    elif isinstance(node, Mapping | list | tuple):
        for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _domains(child, (*path, name))
