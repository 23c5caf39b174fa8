"""Turns earlier sweeps' scores into a prior mean, with weights that are learnt from new scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sweep.search.base import EarlierScores
from sweep.search.encoding import Encoding
from sweep.search.gaussian import Kernel, Mean, Posterior, fit_kernel, usual_kernel
from sweep.space import Space

_WEIGHT, _WEIGHT_DEVIATION = 0.7, 0.5  # of all earlier sweeps together
_OWN_VARIANCE = 2.0  # of what they do not explain. With less, a search clings to their leaders.
_DETAIL = 0.2  # the variance of an earlier sweep's ranks that is taken not to carry over


class Transfer:
    """A model of each earlier sweep. It is false if none says anything about this space."""

    def __init__(self, space: Space, earlier: Sequence[EarlierScores]) -> None:
        encoding, self._models = Encoding(space), list[Mean]()
        for scores in earlier:
            if placed := [(params, loss) for params, loss in scores if space.can_place(params)]:
                x = encoding.features(np.array([space.to_unit(params) for params, _ in placed]))
                y = _normal_scores(np.array([np.inf if at is None else at for _, at in placed]))
                if np.ptp(x, axis=0).any() and y.any():
                    self._models.append(_model(x, y))

    def __bool__(self) -> bool:
        return bool(self._models)

    def fit(self, x: np.ndarray, y: np.ndarray) -> Kernel:
        """Fit a Gaussian process whose mean is a weighted sum of the earlier sweeps' models."""
        first = self.mean(x, y, usual_kernel(x.shape[1], _OWN_VARIANCE).with_noise(x))
        kernel = fit_kernel(x, y - first(x), _OWN_VARIANCE)
        return replace(kernel, mean=self.mean(x, y, kernel.with_noise(x)))

    def mean(self, x: np.ndarray, y: np.ndarray, covariance: np.ndarray) -> Mean:
        """Weigh the earlier sweeps by how well they explain these targets."""
        count = len(self._models)
        return _regression(
            lambda rows: np.column_stack([model(rows) for model in self._models]),
            (_WEIGHT / count, _WEIGHT_DEVIATION**2 / count),
            x,
            y,
            covariance,
        )


def _model(x: np.ndarray, y: np.ndarray) -> Mean:
    """Model one sweep by a slope, which carries furthest, and a Gaussian process around it."""
    varied = np.ptp(x, axis=0) > 0  # it says nothing of what it did not vary
    x = x[:, varied]

    def slope(kernel: Kernel) -> Mean:
        return _regression(lambda rows: rows - 0.5, (0.0, 1.0), x, y, kernel.with_noise(x))

    kernel = fit_kernel(x, y - slope(fit_kernel(x, y))(x))
    posterior = Posterior(replace(kernel, noise=kernel.noise + _DETAIL, mean=slope(kernel)), x, y)
    return lambda rows: posterior.mean(rows[:, varied])


def _regression(
    columns: Callable[[np.ndarray], np.ndarray],
    prior: tuple[float, float],
    x: np.ndarray,
    y: np.ndarray,
    covariance: np.ndarray,
) -> Mean:
    """Fit a constant, and a weight for each column whose `prior` is this mean and variance."""
    design, (weight, variance) = columns(x), prior
    total = covariance + variance * design @ design.T + 1
    pull = np.linalg.solve(total, y - weight * design.sum(1))
    weights, level = weight + variance * design.T @ pull, pull.sum()
    return lambda rows: columns(rows) @ weights + level


def _normal_scores(losses: np.ndarray) -> np.ndarray:
    """Replace losses by the normal quantiles of their ranks, which no scale or outlier affects."""
    ordered = np.sort(losses)
    places = np.searchsorted(ordered, losses, "left") + np.searchsorted(ordered, losses, "right")
    return ndtri(places / (2 * len(losses)))
