"""A Gaussian process over point and progress, fitted to the trials' losses at their rungs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweep.search.gaussian import Mean, Prior, distances, matern, no_mean, whitening
from sweep.search.transfer import Transfer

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
    mean: Mean = no_mean  # from earlier sweeps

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
    """Keeps the most probable kernel. Each fit starts from the result of the last."""

    def __init__(self, width: int, transfer: Transfer | None = None) -> None:
        medians = [np.sqrt(width / 8)] * width + [1.5, 1.0, 0.05, 0.003]
        self._prior = Prior(medians, [0.8] * width + [0.5, 1.0, 1.5, 1.5], bound=4)
        self._z = np.zeros(len(medians))
        self._transfer = transfer
        self._mean: Mean = no_mean

    @property
    def kernel(self) -> CurveKernel:
        *lengths, surface, drift, noise = self._prior.parameters(self._z)
        return CurveKernel(np.array(lengths), surface, drift, noise, self._mean)

    def fit(self, sites: Sites, y: np.ndarray) -> None:
        if self._transfer:
            covariance = self.kernel(sites, sites) + self.kernel.noise * np.eye(len(y))
            self._mean = self._transfer.mean(sites.features, y, covariance)
            y = y - self._mean(sites.features)
        x = np.column_stack([sites.features, sites.progress])
        apart = sites.progress[:, None] - sites.progress
        drift = (sites.trials[:, None] == sites.trials) * np.exp(-np.abs(apart))
        self._z = self._prior.fit(
            x, y, self._z, evaluations=10, terms=[drift], fixed=_shared(apart)
        )


class CurvePosterior:
    def __init__(self, kernel: CurveKernel, sites: Sites, y: np.ndarray) -> None:
        self.kernel, self._sites, self._y = kernel, sites, y
        self._whiten = whitening(kernel(sites, sites), kernel.noise)
        self._white_y = (y - kernel.mean(sites.features)) @ self._whiten

    def along(
        self, features: np.ndarray, trials: np.ndarray, progress: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the means and covariances of each curve's losses, at its row of `progress`."""
        count, places = progress.shape
        sites = Sites(features.repeat(places, 0), progress.ravel(), trials.repeat(places))
        white = (self.kernel(sites, self._sites) @ self._whiten).reshape(count, places, -1)
        prior = self.kernel.along(progress[:, :, None] - progress[:, None, :])
        means = white @ self._white_y + self.kernel.mean(features)[:, None]
        return means, prior - white @ white.transpose(0, 2, 1)

    def believing(self, sites: Sites) -> tuple["CurvePosterior", np.ndarray]:
        """Take these places to turn out as predicted, and give those predictions."""
        means = self.kernel(sites, self._sites) @ (self._whiten @ self._white_y)
        means += self.kernel.mean(sites.features)
        y = np.concatenate([self._y, means])
        return CurvePosterior(self.kernel, self._sites.joined(sites), y), means
