"""Which points of a space a history has used, kept up to date as that history grows."""

import random
from collections.abc import Sequence
from copy import deepcopy
from itertools import compress, islice

from sweep.search.base import Observation, Params
from sweep.space import Space
from sweep.space.dimensions import spell

_DRAWS = 50
_CONSTRAINED_DRAWS = 20_000
_LOOK_AHEAD = 1000


class Tried:
    """With `nearby`, trials from before the space was changed count too, if they can be placed."""

    def __init__(self, space: Space, nearby: bool = False) -> None:
        self._space, self._nearby = space, nearby
        self._unlisted = space.points()
        self._listed: list[tuple[str, Params]] = []
        self._reset()

    def _reset(self) -> None:
        self._params: list[Params] = []
        self._inside: list[bool] = []
        self._keys: set[str] = set()
        self._cursor = 0  # every listed point before this one has been tried
        self.units: list[list[float]] = []  # of the trials that update() returns

    def update(self, history: Sequence[Observation]) -> list[Observation]:
        """Take note of a history. Returns its trials, less any from another sweep's space."""
        params = [trial.params for trial in history]
        if params[: len(self._params)] != self._params:
            self._reset()
        for point in params[len(self._params) :]:
            inside = self._space.contains(point)
            if inside and self._space.allows(point):
                self._keys.add(self._key(point))
            self._inside.append(inside or (self._nearby and self._space.can_place(point)))
            if self._inside[-1]:
                self.units.append(self._space.to_unit(point))
        self._params = params
        return list(compress(history, self._inside))

    def __contains__(self, params: Params) -> bool:
        """Say whether a point is used up, or is one that a constraint rules out."""
        return self._key(params) in self._keys or not self._space.allows(params)

    @property
    def exhausted(self) -> bool:
        return len(self._keys) == self._space.size

    def first_untried(self) -> Params | None:
        """Give the first point left of a finite space."""
        while self._list(self._cursor + 1):
            key, point = self._listed[self._cursor]
            if key not in self._keys:
                return deepcopy(point)
            self._cursor += 1
        return None

    def random_untried(self, rng: random.Random) -> Params | None:
        for _ in range(_CONSTRAINED_DRAWS if self._space.constraints else _DRAWS):
            point = self._space.from_unit([rng.random() for _ in self._space.dimensions])
            if point not in self:
                return point
        if self._space.size is None:
            return None  # its only interval is behind a condition that never holds
        count = len(self._keys) + _LOOK_AHEAD
        self._list(count)
        left = [point for key, point in self._listed[:count] if key not in self._keys]
        return deepcopy(rng.choice(left)) if left else None

    def _list(self, count: int) -> bool:
        more = islice(self._unlisted, max(count - len(self._listed), 0))
        self._listed += ((self._key(point), point) for point in more)
        return len(self._listed) >= count

    def _key(self, params: Params) -> str:
        return spell({key: self._space.dimensions[key].member(v) for key, v in params.items()})


def stream(seed: int, *purpose: object) -> random.Random:
    """Make a random generator that depends on the seed and the purpose alone."""
    return random.Random("/".join(map(str, (seed, *purpose))))
