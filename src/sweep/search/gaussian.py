"""A Matérn 5/2 Gaussian process for standardised targets, quick enough to refit at every trial."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import erfcx, ndtr

MIN_NOISE = 1e-4


@dataclass(frozen=True)
class Kernel:
    lengths: np.ndarray
    scale: float = 1.0
    noise: float = 0.01

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return matern(distances(a / self.lengths, b / self.lengths), self.scale)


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


def fit_kernel(x: np.ndarray, y: np.ndarray) -> Kernel:
    """Find the most probable kernel, under log-normal priors on its parameters."""
    count, width = x.shape
    centre = np.log([np.sqrt(width / 8)] * width + [1.0, 0.01])
    spread = np.array([0.7] * width + [1.0, 2.0])
    identity = np.eye(count)

    def kernel_at(z: np.ndarray) -> Kernel:
        *lengths, scale, noise = np.exp(centre + spread * z)
        return Kernel(np.array(lengths), scale, noise + MIN_NOISE)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = kernel_at(z)
        scaled = x / kernel.lengths
        r = distances(scaled, scaled)
        decay = kernel.scale * np.exp(-r)
        signal = (1 + r * (1 + r / 3)) * decay
        factor = cholesky(signal + kernel.noise * identity, lower=True, check_finite=False)
        inverse = cho_solve((factor, True), identity, check_finite=False)
        weights = inverse @ y
        slope = inverse - np.outer(weights, weights)  # twice the gradient by the covariance
        pull = slope * (1 + r) * decay * (5 / 3)
        gradient = [
            *(pull.sum(0) @ scaled**2 - (scaled * (pull @ scaled)).sum(0)),
            np.vdot(slope, signal) / 2,
            np.trace(slope) * (kernel.noise - MIN_NOISE) / 2,
        ]
        value = (y @ weights + z @ z) / 2 + np.log(factor.diagonal()).sum()
        return value, spread * gradient + z

    options = {"maxfun": 15, "ftol": 1e-3}
    start, bounds = np.zeros(width + 2), [(-5, 5)] * (width + 2)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return kernel_at(best.x)


class Posterior:
    def __init__(self, kernel: Kernel, x: np.ndarray, y: np.ndarray) -> None:
        self._kernel, self._x = kernel, x
        self._whiten = whitening(kernel(x, x), kernel.noise)
        self._weights = self._whiten @ (y @ self._whiten)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self._kernel(x, self._x) @ self._weights

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the standard deviation, without the noise."""
        cross = self._kernel(x, self._x)
        variance = self._kernel.scale - np.square(cross @ self._whiten).sum(1)
        return cross @ self._weights, np.sqrt(np.maximum(variance, 1e-10))


def log_expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    z = np.maximum((best - mean) / deviation, -1e4)
    log_density = -z * z / 2 - np.log(2 * np.pi) / 2
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    direct = np.log(above * ndtr(above) + np.exp(-above * above / 2) / np.sqrt(2 * np.pi))
    # The direct form underflows far from the best; this one keeps a slope to climb.
    tail = log_density + np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
    return np.log(deviation) + np.where(z > 0, direct, tail)
