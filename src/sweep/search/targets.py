"""The losses that a trial has to beat, given the constraints and the further objectives."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from sweep.search.base import Observation
from sweep.search.curves import Curves
from sweep.search.evidence import side_columns
from sweep.search.tradeoffs import beaten, log_feasibility, models

_BOUNDS = 12
_BEYOND = 0.5  # standard deviations by which bounds and the last target lie outside the front


class Targets:
    """Turns several objectives into one: the best first loss within bounds on the others.

    The mean gain over bounds that cover the front is a gain in hypervolume. A sweep with one
    objective has one target, and no bounds.
    """

    def __init__(
        self, curves: Curves, trials: Sequence[Observation], rng: np.random.Generator
    ) -> None:
        # These metrics may change with training too, so they are predicted for its end.
        x = np.column_stack([curves.features, (curves.done / curves.lengths).clip(max=1)])
        self._others, self._constraints = (models(x, table) for table in side_columns(trials))
        violations = sum((model.values.clip(0) for model in self._constraints), np.zeros(len(x)))
        self._losses = np.where(violations > 0, np.inf, curves.scores)
        self._worst, self._bounds = curves.y.max(), np.empty((1, 0))
        values = np.reshape([model.values for model in self._others], (-1, len(x))).T
        if self._others:
            table = np.column_stack([self._losses, values])
            front = table[~beaten(table) & np.isfinite(self._losses)]
            front = front if len(front) else table
            low, high = front[:, 1:].min(0) - _BEYOND, front[:, 1:].max(0) + _BEYOND
            strata = rng.permuted(np.tile(np.arange(_BOUNDS), (len(low), 1)), axis=1).T
            self._bounds = low + (high - low) * (strata + rng.random(strata.shape)) / _BOUNDS
            self._worst = min(front[:, 0].max() + _BEYOND, self._worst)
        self._counted: np.ndarray = (values <= self._bounds[:, None]).all(2) & (violations == 0)
        counted = np.where(self._counted, self._losses, np.inf)
        # The trials that set the targets. Of equal ones, the first.
        self.leaders = np.unique(counted.argmin(1)[np.isfinite(counted.min(1))])
        others = ~np.isin(np.arange(len(x)), self.leaders)
        self.order = np.lexsort((curves.scores, violations, others))  # of all trials, best first

    def losses(self, predicted: np.ndarray | float = np.inf) -> np.ndarray:
        """Give each target's loss, if the trials also reach what is `predicted` for them."""
        losses = np.minimum(self._losses, predicted)
        return np.where(self._counted, losses, np.inf).min(1, initial=self._worst)

    def within(self, features: np.ndarray) -> np.ndarray:
        """Give the chance of each point, a row, to end within each target's bounds."""
        chances = np.ones((len(features), len(self._bounds)))
        for model, bounds in zip(self._others, self._bounds.T, strict=True):
            mean, deviation = model.predict(_at_the_end(features))
            chances *= ndtr((bounds - mean[:, None]) / deviation[:, None])
        return chances

    def feasible(self, features: np.ndarray) -> np.ndarray:
        """Give each point's chance to meet the constraints."""
        return np.exp(log_feasibility(self._constraints, _at_the_end(features)).clip(-50))


def _at_the_end(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features))])
