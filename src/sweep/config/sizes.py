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
from sweep.config.task import with_task
from sweep.space import Dimension, Interval, Space
from sweep.space.space import Params

_MOST_POINTS = 64  # that are composed before the sweep; any other is when it is drawn
_MOST_VALUES = 16  # of a range of numbers, beyond which only some are tried


class Sizes:
    """The resources that the points of a job ask for."""

    def __init__(self, job: Job) -> None:
        self._job, self._known = job, dict(job.sizes)
        self.examples: dict[str, Resources] = {}  # each size, by values that lead to it
        for values, size in job.sizes.items():
            if (resources := replace(job.settings.resources, **size)) not in self.examples.values():
                self.examples[values] = resources
        points = math.prod(job.space.dimensions[key].size or math.inf for key in job.size_keys)
        self.vary = len(self.examples) > 1 or points > max(len(job.sizes), 1)

    def of(self, params: Mapping[str, Any]) -> Resources:
        job = self._job
        if not job.following:
            return job.settings.resources
        if (values := _describe(job.size_keys, params)) not in self._known:
            self._known[values] = _resolve(job, params, values)
        return replace(job.settings.resources, **self._known[values])


def with_sizes(job: Job) -> Job:
    """Give a job its table of sizes, so that a resume has no need of the user's resolvers."""
    keys = _keys(job)
    points = {_describe(keys, point): point for point in _samples(job.space, keys)}
    sizes = {values: _resolve(job, point, values) for values, point in points.items()}
    return replace(job, size_keys=keys, sizes=sizes)


def _describe(keys: list[str], params: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={spell(params[key])}" for key in keys if key in params)


def _composed(job: Job, params: Mapping[str, Any]) -> Any:
    from sweep.config.snapshot import hydra_errors

    with hydra_errors():
        if job.script:  # which may register schemas and resolvers
            return with_task(job, lambda _: trial_config(job, params))
        return trial_config(job, params)


def _resolve(job: Job, params: Mapping[str, Any], values: str) -> dict[str, Any]:
    from omegaconf import open_dict, read_write

    from sweep.config.resolve import resolve_all

    config, written, faults = _composed(job, params), job.raw_settings["resources"], list[str]()
    if not job.native:
        with read_write(config.hydra), open_dict(config.hydra):
            config.hydra.sweeper = {"resources": written}
    node = config.resources if job.native else config.hydra.sweeper.resources
    found = resolve_all(node, {name: written[name] for name in job.following}, faults, "resources.")
    read = read_settings({"resources": found}, faults).resources
    refuse(f"With {values}: {fault}" for fault in faults)
    return {name: getattr(read, name) for name in job.following}


def _keys(job: Job) -> list[str]:
    """List the swept keys that may bear on the resources, with those that switch them on."""
    space, written = job.space, [job.raw_settings["resources"][name] for name in job.following]
    # A group's other options may interpolate other keys.
    options = [{key: value} for key in job.groups for value in space.dimensions[key].values[1:]]
    firsts = {key: space.dimensions[key].values[0] for key in job.groups}
    keys = set(job.groups)
    for config in (job.config, *(tree.plain(_composed(job, firsts | each)) for each in options)):
        for read in keys_read(written, job.with_resources(config), job.spec):
            keys |= {k for k in job.spec if tree.is_under(k, read) or tree.is_under(read, k)}
    for key in reversed(space.order):
        keys |= space.conditions.get(key, {}).keys() if key in keys else set()
    return [key for key in space.order if key in keys]


def _samples(space: Space, keys: list[str]) -> Iterator[Params]:
    """List an allowed point for each combination of the keys' values, or for some of many."""
    rng, values = random.Random(0), [_some_values(space.dimensions[key]) for key in keys]
    rows: list[Any] = list(islice(product(*values), _MOST_POINTS + 1))
    if len(rows) > _MOST_POINTS:
        rows = [[each[end] for each in values] for end in (0, -1)]
        rows += [list(map(rng.choice, values)) for _ in range(_MOST_POINTS - 2)]
    for row in rows:
        given = dict(zip(keys, row, strict=True))
        draws = ([rng.random() for _ in space.dimensions] for _ in range(100))
        yield from islice(filter(space.allows, (space.from_unit(d, given) for d in draws)), 1)


def _some_values(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Interval) and (dimension.size or math.inf) > _MOST_VALUES:
        return [dimension.from_unit(unit) for unit in (0.0, 0.5, 1.0)]
    return list(dimension.values)
