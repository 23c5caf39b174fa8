"""Turns a history into the table that the curve model fits, and estimates lengths and costs."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from sweep.search.base import Observation
from sweep.search.curve_model import Sites
from sweep.search.evidence import around_median
from sweep.search.plans import Question
from sweep.search.trend import Trend

_MOST_RUNGS = 3  # of one trial, however close together they lie


class Curves:
    """Some trials' best losses so far, at each rung that they have passed and at their last step.

    A trial is named by its place among these.
    """

    def __init__(
        self, trials: Sequence[Observation], features: np.ndarray, question: Question
    ) -> None:
        self.features, self._rungs = features, np.array([*question.rungs, np.inf], float)
        self.done = np.array([trial.steps[-1] if trial.steps else 0 for trial in trials])
        planned = np.array([trial.length or np.nan for trial in trials])
        self._length = Trend(features, planned, question.length)
        self.lengths = np.where(np.isnan(planned), self.length(features), planned)
        # A point whose first run is over may still be running its repeats.
        statuses = np.array([trial.status for trial in trials])
        self.whole = (statuses == "completed") | ((statuses != "failed") & (self.done >= planned))
        self.alive = (statuses == "running") & ~self.whole
        overdue = self.alive & (self.done >= self.lengths)
        self.lengths = np.maximum(self.lengths, self.done + overdue * (1 + self.done // 4))
        self._span = np.log(max(np.median(self.lengths), 2))
        paces = np.array([trial.seconds or np.nan for trial in trials]) / np.maximum(self.done, 1)
        self.timed, self.pace = paces > 0, Trend(features, paces)
        self.paces = np.where(self.timed, paces, self.pace(features))  # a clock may jump back

        rows = [(at, *row) for at, trial in enumerate(trials) for row in self._rows(at, trial)]
        owners, steps, losses = map(np.array, zip(*rows, strict=True))
        self.sites = Sites(features[owners], self.progress(steps, self.lengths[owners]), owners)
        self.y = _warp(losses)
        scored = ~np.isnan(losses)
        order = np.argsort(losses[scored])
        self._scale = self.y[scored][order], losses[scored][order]
        sound = (statuses != "failed")[owners] & scored
        can_win = sound & (question.partial_wins | self.whole[owners] & (self.sites.progress >= 1))
        counted = can_win if can_win.any() else sound
        self.scores = np.full(len(trials), np.inf)
        np.minimum.at(self.scores, owners[counted], self.y[counted])

    def length(self, features: np.ndarray) -> np.ndarray:
        return np.maximum(self._length(features).round(), 1)

    def progress(self, steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return 1 + np.log(np.clip(steps / lengths, 1e-9, 1)) / self._span

    def rungs(self, lengths: np.ndarray) -> np.ndarray:
        """Give the steps of the rungs for each of these lengths. The last is infinite."""
        # A share is never judged at a first report.
        steps = np.ceil(np.multiply.outer(lengths, self._rungs) - 1e-9).clip(2)
        return np.where(self._rungs < 1, steps, self._rungs)

    def next_rung(self, steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        rungs = self.rungs(lengths)
        return np.where(rungs > steps[:, None], rungs, np.inf).min(1)

    def loss(self, y: float) -> float:
        """Undo the warp."""
        return float(np.interp(y, *self._scale, right=np.inf))

    def _rows(self, at: int, trial: Observation) -> list[tuple[float, float]]:
        rows: dict[float, float] = {}
        if trial.losses:
            bests = list(accumulate(trial.losses, min))
            rungs = self.rungs(self.lengths[at])
            passed = np.searchsorted(trial.steps, rungs[rungs < trial.steps[-1]])
            passed = passed[:: -(-len(passed) // _MOST_RUNGS) or 1]
            rows = {trial.steps[index]: bests[index] for index in passed}
            end = self.lengths[at] if self.whole[at] else trial.steps[-1]
            rows[end] = bests[-1]
        if trial.status == "failed" or not (rows or trial.status == "running"):
            rows[self.lengths[at]] = np.nan
        return list(rows.items())


def _warp(losses: np.ndarray) -> np.ndarray:
    """Standardise losses, and compress the worse half. NaN, a failure, is the worst."""
    y = around_median(np.clip(losses, -1e100, 1e100))
    y = np.where(y > 0, np.minimum(np.log1p(np.abs(y)), 2), y)
    y = np.nan_to_num(y, nan=np.nanmax(y) + 0.1)
    return (y - y.mean()) / (y.std() or 1.0)
