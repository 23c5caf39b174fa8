"""The searchers that ignore scores."""

from collections.abc import Sequence

from sweep.errors import UsageError
from sweep.search.base import Observation, Params
from sweep.search.tried import Tried, stream
from sweep.space import Space


class RandomSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._seed = seed
        self._tried = Tried(space)

    def suggest(self, history: Sequence[Observation]) -> Params | None:
        self._tried.update(history)
        return self._tried.random_untried(stream(self._seed, "random", len(history)))


class GridSearch:
    def __init__(self, space: Space, seed: int) -> None:
        if endless := [key for key, d in space.dimensions.items() if d.size is None]:
            raise UsageError(
                f"searcher=grid tries every point, but there is no end to {', '.join(endless)}.\n"
                "List the values:       range(start, stop, step) or choice(a, b, c)\n"
                "Or sample the space:   searcher=auto"
            )
        self._tried = Tried(space)

    def suggest(self, history: Sequence[Observation]) -> Params | None:
        self._tried.update(history)
        return self._tried.first_untried()
