"""A Matérn 5/2 Gaussian process for standardised targets, quick enough to refit at every trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import erfcx, ndtr

MIN_NOISE = 1e-4
Mean = Callable[[np.ndarray], np.ndarray]  # of the targets, at rows of features


def no_mean(features: np.ndarray) -> np.ndarray:
    return np.zeros(len(features))


@dataclass(frozen=True)
class Kernel:
    lengths: np.ndarray
    scale: float = 1.0
    noise: float = 0.01
    mean: Mean = no_mean  # from earlier sweeps

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return matern(distances(a / self.lengths, b / self.lengths), self.scale)

    def with_noise(self, x: np.ndarray) -> np.ndarray:
        """Give the covariance of the targets at these rows."""
        return self(x, x) + self.noise * np.eye(len(x))


def matern(r: np.ndarray, scale: float) -> np.ndarray:
    return scale * (1 + r * (1 + r / 3)) * np.exp(-r)


def whitening(covariance: np.ndarray, noise: float) -> np.ndarray:
    """Give the matrix that turns a row of noisy targets into independent, standard ones."""
    identity = np.eye(len(covariance))
    factor = cholesky(covariance + noise * identity, lower=True, check_finite=False)
    return solve_triangular(factor, identity, lower=True, check_finite=False).T


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    return np.sqrt(5 * np.maximum(squares, 0))


@dataclass(frozen=True)
class Prior:
    """Log-normal priors on a kernel's parameters.

    Their order is: the length of each column, the Matérn variance, any further variances, and the
    noise. A fit moves in `z`, the standard deviations by which their logs lie from the medians.
    """

    medians: Sequence[float]
    deviations: Sequence[float]
    bound: float  # the largest size of a z

    def parameters(self, z: np.ndarray) -> np.ndarray:
        values = np.exp(np.log(self.medians) + self.deviations * z)
        values[-1] += MIN_NOISE
        return values

    def fit(
        self,
        x: np.ndarray,
        y: np.ndarray,
        start: np.ndarray,
        evaluations: int,
        terms: Sequence[np.ndarray] = (),
        fixed: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Find the most probable z, given the targets.

        The covariance is the sum of the Matérn kernel over `x`, each of the `terms` times its
        variance, `fixed`, and the noise.
        """
        width, identity = x.shape[1], np.eye(len(x))

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            lengths, (scale, *variances, noise) = np.split(self.parameters(z), [width])
            scaled = x / lengths
            r = distances(scaled, scaled)
            decay = scale * np.exp(-r)
            parts = [(1 + r * (1 + r / 3)) * decay, *map(np.multiply, variances, terms)]
            covariance = sum(parts, fixed) + noise * identity
            factor = cholesky(covariance, lower=True, check_finite=False)
            inverse = cho_solve((factor, True), identity, check_finite=False)
            weights = inverse @ y
            slope = inverse - np.outer(weights, weights)  # twice the gradient by the covariance
            pull = slope * (1 + r) * decay * (5 / 3)
            gradient = [
                *(pull.sum(0) @ scaled**2 - (scaled * (pull @ scaled)).sum(0)),
                *(np.vdot(slope, part) / 2 for part in parts),
                np.trace(slope) * (noise - MIN_NOISE) / 2,
            ]
            value = (y @ weights + z @ z) / 2 + np.log(factor.diagonal()).sum()
            return value, np.multiply(self.deviations, gradient) + z

        bounds = [(-self.bound, self.bound)] * len(start)
        options = {"maxfun": evaluations, "ftol": 1e-3}
        return minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x


def usual_kernel(width: int, scale: float) -> Kernel:
    """Give the kernel that is most probable before any target is known."""
    return Kernel(np.full(width, np.sqrt(width / 8)), scale)


def fit_kernel(x: np.ndarray, y: np.ndarray, usual_scale: float = 1.0) -> Kernel:
    width = x.shape[1]
    usual = usual_kernel(width, usual_scale)
    prior = Prior([*usual.lengths, usual.scale, usual.noise], [0.7] * width + [1.0, 2.0], bound=5)
    *lengths, scale, noise = prior.parameters(prior.fit(x, y, np.zeros(width + 2), evaluations=15))
    return Kernel(np.array(lengths), scale, noise)


class Posterior:
    def __init__(self, kernel: Kernel, x: np.ndarray, y: np.ndarray) -> None:
        self._kernel, self._x = kernel, x
        self._whiten = whitening(kernel(x, x), kernel.noise)
        self._weights = self._whiten @ ((y - kernel.mean(x)) @ self._whiten)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self._kernel(x, self._x) @ self._weights + self._kernel.mean(x)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the standard deviation, without the noise."""
        cross = self._kernel(x, self._x)
        variance = self._kernel.scale - np.square(cross @ self._whiten).sum(1)
        return cross @ self._weights + self._kernel.mean(x), np.sqrt(np.maximum(variance, 1e-10))


def log_expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    z = np.maximum((best - mean) / deviation, -1e4)
    log_density = -z * z / 2 - np.log(2 * np.pi) / 2
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    direct = np.log(above * ndtr(above) + np.exp(-above * above / 2) / np.sqrt(2 * np.pi))
    # The direct form underflows far from the best; this one keeps a slope to climb.
    tail = log_density + np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
    return np.log(deviation) + np.where(z > 0, direct, tail)
