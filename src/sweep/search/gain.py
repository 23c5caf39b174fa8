"""Prices a stretch of training: the gain that it is expected to bring, for each second spent."""

import numpy as np
from scipy.special import ndtr

# The outcomes that are weighed, in standard deviations from the best to the worst.
OUTCOMES = np.array([-3.8, -3.2, -2.7, *np.linspace(-2.25, 2.25, 13)])
_CHANCES = np.diff(ndtr([-np.inf, *(OUTCOMES[1:] + OUTCOMES[:-1]) / 2, np.inf]))


def gain_rate(
    mean: np.ndarray,
    covariance: np.ndarray,
    noise: float,
    targets: np.ndarray,
    chances: np.ndarray,
    first: np.ndarray,
    rest: np.ndarray,
) -> np.ndarray:
    """Price training to the next rung, and on to the end only if the trial looks good there.

    `mean` is of the final loss, and `covariance` of the losses at that rung and at the end.
    A gain on each of the `targets` counts with its chance. `first` and `rest` are the costs of
    the two parts. The line between good and bad is drawn where it gives the highest rate.
    """
    whole = np.maximum(covariance[..., 1, 1], 1e-9)
    shown = covariance[..., 0, 1] ** 2 / (np.maximum(covariance[..., 0, 0], 0) + noise)
    shown = np.minimum(shown, 0.999 * whole)
    hidden = np.sqrt(whole - shown)[..., None, None]
    seen = mean[..., None] + np.sqrt(shown)[..., None] * OUTCOMES
    z = (targets[..., None] - seen[..., None, :]) / hidden
    improvement = hidden * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    gain = np.cumsum(_CHANCES * (chances[..., None] * np.maximum(improvement, 0)).mean(-2), -1)
    cost = first[..., None] + np.cumsum(_CHANCES) * rest[..., None]
    return (gain / cost).max(-1)
