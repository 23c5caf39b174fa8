"""Predicts a positive quantity, such as a trial's length or time, from its point."""

import numpy as np

_RIDGE = 0.3


class Trend:
    """A ridge regression of the quantity's log, on the rows in which it is above zero."""

    def __init__(self, features: np.ndarray, values: np.ndarray, default: float = 1.0) -> None:
        known = values > 0
        x, y = (features[known], values[known]) if known.any() else (features[:1], [default])
        logs = np.log(y)
        self._middle, self._level = x.mean(0), logs.mean()
        x = x - self._middle
        self.slopes: np.ndarray = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ logs)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.exp(self._level + (features - self._middle) @ self.slopes)
