"""The base of the searchers that learn from scores, with a warm-up that imports little."""

import importlib
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from sweep.errors import UsageError
from sweep.search.base import Observation, Params
from sweep.search.tried import Tried, stream
from sweep.space import Space


class ModelledSearch:
    preload = ""  # the slow module that propose() imports

    def __init__(self, space: Space, seed: int, warmup: int | None = None) -> None:
        if warmup is None:
            warmup = min(max(len(space.dimensions) + 1, 5), 8)
        if type(warmup) is not int or not 2 <= warmup <= 100_000:
            raise UsageError(
                f"searcher.warmup={warmup} is not a count of trials from 2 to 100,000. "
                "For the default, use searcher.warmup=null."
            )
        self.space = space
        self._seed = seed
        self._warmup = warmup
        self._tried = Tried(space, nearby=True)
        self._loader = threading.Thread(target=self._load, name="searcher imports")

    def propose(
        self, history: Sequence[Observation], units: Sequence[Sequence[float]], seed: int
    ) -> Iterable[Sequence[float]]:
        """Give unit coordinates of points worth trying, the best first."""
        raise NotImplementedError

    def suggest(self, history: Sequence[Observation]) -> Params | None:
        history = self._tried.update(history)
        if self._loader.ident is None:
            self._loader.start()
        rng = stream(self._seed, "model", len(history))
        told = (trial for trial in history if trial.losses or trial.status != "running")
        candidates: Iterable[Sequence[float]]
        if len(list(islice(told, self._warmup))) < self._warmup:
            candidates = [self._latin_hypercube(len(history))]
        else:
            self._loader.join()
            candidates = self.propose(history, self._tried.units, rng.getrandbits(32))
        for units in candidates:
            if (point := self.space.from_unit(units)) not in self._tried:
                return point
        return self._tried.random_untried(rng)

    def _latin_hypercube(self, number: int) -> list[float]:
        """Draw a warm-up point. Each run of `warmup` trials covers every dimension evenly."""
        block, place = divmod(number, self._warmup)
        order, jitter = stream(self._seed, "strata", block), stream(self._seed, "jitter", number)
        strata = [order.sample(range(self._warmup), self._warmup) for _ in self.space.dimensions]
        return [(column[place] + jitter.random()) / self._warmup for column in strata]

    def _load(self) -> None:
        with suppress(Exception):  # propose() meets the same error, and can report it
            importlib.import_module(self.preload)
