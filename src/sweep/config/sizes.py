"""Works out a point's resources, where they interpolate swept keys."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.overrides import spell
from sweep.config.point import trial_config
from sweep.config.references import keys_read
from sweep.config.settings import Resources
from sweep.config.settings.read import read_settings, refuse
from sweep.space import Dimension, Interval
from sweep.space.space import Params

_MOST_POINTS = 64  # that are composed before the sweep; any other is when it is drawn
_MOST_VALUES = 16  # of a range of numbers, beyond which only some are tried


class Sizes:
    """The resources that the points of a job ask for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[str, Resources] = {}  # by the values that decide them
        self._keys = self._read_keys() if job.following else []
        self.examples: dict[str, Resources] = {}  # each size, by values that lead to it
        for point in self._samples() if job.following else ():
            if (resources := self.of(point)) not in self.examples.values():
                self.examples[self._describe(point)] = resources
        counts = [job.space.dimensions[key].size or math.inf for key in self._keys]
        self.vary = len(self.examples) > 1 or math.prod(counts) > max(len(self._known), 1)

    def of(self, params: Mapping[str, Any]) -> Resources:
        if not self._job.following:
            return self._job.settings.resources
        if (values := self._describe(params)) not in self._known:
            self._known[values] = self._resolve(params, values)
        return self._known[values]

    def largest(self) -> dict[str, Any]:
        """Give the values of the size that needs most, by which a cluster is sized."""

        def need(size: Resources) -> list[float]:
            values = size.workers, size.gpus, size.cpus, size.memory or 0
            workers, *each = (1 if value == "auto" else value for value in values)
            return [workers * value for value in each]

        size = max(self.examples.values(), key=need, default=self._job.settings.resources)
        return {name: getattr(size, name) for name in self._job.following}

    def _describe(self, params: Mapping[str, Any]) -> str:
        return " ".join(f"{key}={spell(params[key])}" for key in self._keys if key in params)

    def _resolve(self, params: Mapping[str, Any], values: str) -> Resources:
        from omegaconf import open_dict, read_write

        from sweep.config.resolve import resolve_all
        from sweep.config.snapshot import hydra_errors

        job, faults = self._job, list[str]()
        written = {name: job.raw_settings["resources"][name] for name in job.following}
        with hydra_errors():
            config = trial_config(job, params)
        with read_write(config), open_dict(config):
            config.resources_of_point = written
        found = resolve_all(config.resources_of_point, written, faults, "resources.")
        read = read_settings({"resources": found}, faults).resources
        refuse(f"With {values}: {fault}" for fault in faults)
        return replace(job.settings.resources, **{name: getattr(read, name) for name in written})

    def _read_keys(self) -> list[str]:
        """List the swept keys that may bear on the resources, with those that switch them on."""
        job, space = self._job, self._job.space
        written = [job.raw_settings["resources"][name] for name in job.following]
        # A group's other options may interpolate other keys.
        options = [{k: v} for k in job.groups for v in space.dimensions[k].values[1:]]
        firsts = {key: space.dimensions[key].values[0] for key in job.groups}
        configs = (tree.plain(trial_config(job, firsts | option)) for option in options)
        keys = set(job.groups)
        for config in (job.config, *({**each, "hydra": None} for each in configs)):
            read = keys_read(written, config, job.spec)
            keys |= {key for key in job.spec if any(_overlap(key, other) for other in read)}
        for key in reversed(space.order):
            keys |= space.conditions.get(key, {}).keys() if key in keys else set()
        return [key for key in space.order if key in keys]

    def _samples(self) -> Iterator[Params]:
        """List a point for each combination of the keys' values, or for some of many."""
        space, pick = self._job.space, random.Random(0).choice
        values = [_some_values(space.dimensions[key]) for key in self._keys]
        rows: list[Any] = list(islice(product(*values), _MOST_POINTS + 1))
        if len(rows) > _MOST_POINTS:
            rows = [[each[end] for each in values] for end in (0, -1)]
            rows += [list(map(pick, values)) for _ in range(_MOST_POINTS - 2)]
        units = random.Random(0)
        for row in rows:
            given = dict(zip(self._keys, row, strict=True))
            draws = ([units.random() for _ in space.dimensions] for _ in range(100))
            points = (space.from_unit(draw, given) for draw in draws)
            yield from islice(filter(space.allows, points), 1)


def _overlap(key: str, other: str) -> bool:
    return tree.is_under(key, other) or tree.is_under(other, key)


def _some_values(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Interval) and (dimension.size or math.inf) > _MOST_VALUES:
        return [dimension.from_unit(unit) for unit in (0.0, 0.5, 1.0)]
    return list(dimension.values)
