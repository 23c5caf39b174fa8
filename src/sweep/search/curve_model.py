"""A Gaussian process over point and progress, fitted to the trials' losses at their rungs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from sweep.search.gaussian import MIN_NOISE, distances, matern, whitening

NEW = -1  # in place of a trial, for a point that has none yet
_LEVEL, _TREND = 0.3, 0.5  # the variances of what all curves share


class Sites(NamedTuple):
    """Places on curves. Progress is on a log scale, from 0 at a first step to 1 at the last."""

    features: np.ndarray
    progress: np.ndarray
    trials: np.ndarray

    def joined(self, other: "Sites") -> "Sites":
        return Sites(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class CurveKernel:
    """The sum of a surface over point and progress, each trial's own drift, and a shared curve."""

    lengths: np.ndarray  # of each feature, and last of progress
    surface: float
    drift: float
    noise: float

    def __call__(self, a: Sites, b: Sites) -> np.ndarray:
        apart = a.progress[:, None] - b.progress
        r = distances(self.scaled(a), self.scaled(b))
        return self._sum(r, apart, a.trials[:, None] == b.trials)

    def along(self, apart: np.ndarray) -> np.ndarray:
        """Give the covariance of places on one curve that are so far apart."""
        return self._sum(np.sqrt(5) * np.abs(apart) / self.lengths[-1], apart, True)

    def scaled(self, sites: Sites) -> np.ndarray:
        return np.column_stack([sites.features, sites.progress]) / self.lengths

    def _sum(self, r: np.ndarray, apart: np.ndarray, same: np.ndarray | bool) -> np.ndarray:
        total = matern(r, self.surface) + _shared(apart)
        return total + self.drift * same * np.exp(-np.abs(apart)) if np.any(same) else total


def _shared(apart: np.ndarray) -> np.ndarray:
    return _LEVEL + _TREND * np.exp(-apart * apart)


class KernelFit:
    """Finds the most probable kernel under log-normal priors, starting from its last answer."""

    def __init__(self, width: int) -> None:
        self._centre = np.log([np.sqrt(width / 8)] * width + [1.5, 1.0, 0.05, 0.003])
        self._spread = np.array([0.8] * width + [0.5, 1.0, 1.5, 1.5])
        self._z = np.zeros(width + 4)

    @property
    def kernel(self) -> CurveKernel:
        return self._kernel_at(self._z)

    def fit(self, sites: Sites, y: np.ndarray) -> None:
        apart = sites.progress[:, None] - sites.progress
        own = (sites.trials[:, None] == sites.trials) * np.exp(-np.abs(apart))
        shared, identity = _shared(apart), np.eye(len(y))

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            kernel = self._kernel_at(z)
            scaled = kernel.scaled(sites)
            r = distances(scaled, scaled)
            decay = kernel.surface * np.exp(-r)
            surface = (1 + r * (1 + r / 3)) * decay
            covariance = surface + kernel.drift * own + shared + kernel.noise * identity
            factor = cholesky(covariance, lower=True, check_finite=False)
            half = dpotri(factor, lower=True)[0]
            inverse = half + np.tril(half, -1).T
            weights = inverse @ y
            slope = inverse - np.outer(weights, weights)  # twice the gradient by the covariance
            pull = slope * (1 + r) * decay * (5 / 3)
            gradient = [
                *(pull.sum(0) @ scaled**2 - (scaled * (pull @ scaled)).sum(0)),
                np.vdot(slope, surface) / 2,
                np.vdot(slope, own) * kernel.drift / 2,
                np.trace(slope) * (kernel.noise - MIN_NOISE) / 2,
            ]
            value = (y @ weights + z @ z) / 2 + np.log(factor.diagonal()).sum()
            return value, self._spread * gradient + z

        bounds, options = [(-4, 4)] * len(self._z), {"maxfun": 10, "ftol": 1e-3}
        self._z = minimize(
            objective, self._z, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x

    def _kernel_at(self, z: np.ndarray) -> CurveKernel:
        *lengths, surface, drift, noise = np.exp(self._centre + self._spread * z)
        return CurveKernel(np.array(lengths), surface, drift, noise + MIN_NOISE)


class CurvePosterior:
    def __init__(self, kernel: CurveKernel, sites: Sites, y: np.ndarray) -> None:
        self.kernel, self._sites, self._y = kernel, sites, y
        self._whiten = whitening(kernel(sites, sites), kernel.noise)
        self._white_y = y @ self._whiten

    def along(
        self, features: np.ndarray, trials: np.ndarray, progress: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the means and covariances of each curve's losses, at its row of `progress`."""
        count, places = progress.shape
        sites = Sites(features.repeat(places, 0), progress.ravel(), trials.repeat(places))
        white = (self.kernel(sites, self._sites) @ self._whiten).reshape(count, places, -1)
        prior = self.kernel.along(progress[:, :, None] - progress[:, None, :])
        return white @ self._white_y, prior - white @ white.transpose(0, 2, 1)

    def believing(self, sites: Sites) -> tuple["CurvePosterior", np.ndarray]:
        """Take these places to turn out as predicted, and give those predictions."""
        means = self.kernel(sites, self._sites) @ (self._whiten @ self._white_y)
        y = np.concatenate([self._y, means])
        return CurvePosterior(self.kernel, self._sites.joined(sites), y), means
