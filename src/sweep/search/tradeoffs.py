"""Models the further objectives and the constraints, each by a Gaussian process of its own."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr

from sweep.search.gaussian import Mean, Posterior, fit_kernel, no_mean

Score = Callable[[np.ndarray], np.ndarray]  # higher is better, on a log scale
_RAYS, _DRAWS = 48, 16
# Standard deviations by which the reference point lies behind the front. A near one has the gaps
# filled, and a far one the ends extended.
_MARGINS = 0.3, 0.3, 3.0


class Model:
    """Predicts a column of the evidence. Where that is unknown, it believes its own prediction."""

    def __init__(self, x: np.ndarray, y: np.ndarray, prior: Mean = no_mean) -> None:
        known, y, self._prior = ~np.isnan(y), y - prior(x), prior
        self._level, self._scale = y[known].mean(), y[known].std() or 1.0
        y = (y - self._level) / self._scale
        kernel = fit_kernel(x[known], y[known])
        y = np.where(known, y, Posterior(kernel, x[known], y[known]).mean(x))
        self._posterior = Posterior(kernel, x, y)
        self.values = y * self._scale + self._level + prior(x)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, deviation = self._posterior.predict(features)
        return mean * self._scale + self._level + self._prior(features), deviation * self._scale


def models(x: np.ndarray, table: np.ndarray) -> list[Model]:
    return [Model(x, column) for column in table.T if not np.isnan(column).all()]


def log_feasibility(constraints: list[Model], features: np.ndarray) -> np.ndarray:
    """Give the log of the chance that every constraint holds."""
    predictions = (model.predict(features) for model in constraints)
    return sum((log_ndtr(-mean / sd) for mean, sd in predictions), np.zeros(len(features)))


def beaten(losses: np.ndarray) -> np.ndarray:
    """Say of each row whether another keeps it off the front."""
    behind: np.ndarray = np.all(losses[:, None] >= losses, 2) & np.any(losses[:, None] > losses, 2)
    return np.any(behind, axis=1)


def hypervolume_gain(
    objectives: list[Model], counted: np.ndarray, rng: np.random.Generator
) -> Score:
    """Score by the expected gain in the hypervolume of the `counted` trials.

    The volume is measured along random rays from the reference point, so that the cost is the same
    for any number of objectives (Zhang and Golovin, 2020).
    """
    known = np.column_stack([model.values for model in objectives])[counted]
    front, count = known[~beaten(known)], len(objectives)
    reference = front.max(0) + rng.choice(_MARGINS, count)
    rays = np.abs(rng.normal(size=(_RAYS, count)))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    span = reference - front.min(0)
    noise = rng.normal(size=(_DRAWS // 2, count))
    noise = np.vstack([noise, -noise])

    def reach(losses: np.ndarray) -> np.ndarray:
        room = (reference - losses) / span
        return np.minimum.reduce([room[..., at, None] / rays[:, at] for at in range(count)])

    held = reach(front).max(0)

    def score(features: np.ndarray) -> np.ndarray:
        predictions = np.array([model.predict(features) for model in objectives])
        mean, deviation = predictions.transpose(1, 2, 0)
        reached = reach(mean[:, None] + deviation[:, None] * noise)
        gain = (np.maximum(reached, held) ** count - held**count).mean((1, 2))
        # Where no draw gains, the nearest miss leaves a slope to climb.
        return np.log(gain + 1e-9 * np.exp((reached - held).max((1, 2)).clip(-50, 0)))

    return score
