"""Wraps any searcher: first points first, no point twice, none outside the space."""

from collections.abc import Mapping, Sequence
from itertools import islice

from sweep.errors import UsageError
from sweep.search.base import Observation, Params, Searcher
from sweep.search.modelled import ModelledSearch
from sweep.search.tried import Tried, stream
from sweep.space import Space

_DRAWS = 1000  # for the keys that a first point leaves out


def completed_points(space: Space, seed: int, first_points: Sequence[Params]) -> list[Params]:
    """Check `sweep.first_points`, and draw the keys that they leave out."""
    found: list[Params] = []
    for index, given in enumerate(space.check_points(first_points)):
        rng = stream(seed, "first", index)
        draws = ([rng.random() for _ in space.dimensions] for _ in range(_DRAWS))
        points = (space.from_unit(units, given) for units in draws)
        found += islice(filter(space.allows, points), 1)
    return found


class CheckedSearcher:
    def __init__(
        self, searcher: Searcher, space: Space, seed: int, first_points: Sequence[Params]
    ) -> None:
        self.searcher = searcher
        self.space = space
        self._seed = seed
        self._tried = Tried(space)
        self._first = completed_points(space, seed, first_points)

    def first_point(self, tried: Tried) -> Params | None:
        """Give the next of `sweep.first_points`, if any is left."""
        return next((point for point in self._first if point not in tried), None)

    def suggest(self, history: Sequence[Observation]) -> Params | None:
        inside = self._tried.update(history)
        if self._tried.exhausted:
            return None
        if point := self.first_point(self._tried):
            return point
        answer = self.searcher.suggest(
            history if isinstance(self.searcher, ModelledSearch) else inside
        )
        if answer is None:
            return None
        point = self._checked(answer)
        if point in self._tried:
            return self._tried.random_untried(stream(self._seed, "repeat", len(inside)))
        return point

    def _checked(self, answer: object) -> Params:
        name = type(self.searcher).__name__
        if not isinstance(answer, Mapping):
            raise UsageError(
                f"{name}.suggest returned a {type(answer).__name__}. "
                "Return a dict of the swept keys, or None to end the sweep."
            )
        point = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in answer.items()}
        if faults := self.space.faults(point):
            raise UsageError(
                "\n  ".join([f"{name}.suggest returned a point outside the space:", *faults])
                + "\nspace.from_unit(coordinates) always gives one inside it."
            )
        return self.space.from_unit([0.0] * len(self.space.dimensions), point)
