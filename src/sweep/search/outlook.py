"""What the curve model expects of starting a point, or of continuing a trial."""

import numpy as np

from sweep.search.curve_model import NEW, CurveKernel, CurvePosterior, Sites
from sweep.search.curves import Curves
from sweep.search.gain import gain_rate
from sweep.search.plans import Limits, Question

_RUNGS_AHEAD = 8
_TIME_SAFETY = 1.1  # multiplies a training's expected seconds before they meet the deadline
# Losses are in standard deviations of those seen so far.
_MARGIN = 0.6  # early in a sweep only gains above this count, which makes the model explore
_LEAST_GAIN = 0.02  # a whole training must promise at least this
_NEW_TRIAL_COST = 0.15  # using up one of `sweep.trials` costs this share of a whole training


class Outlook:
    """Prices all work in one unit: the expected improvement of the best loss, for each second.

    Work that cannot finish in the time left has a rate below zero.
    """

    def __init__(
        self, curves: Curves, kernel: CurveKernel, running: np.ndarray, question: Question
    ) -> None:
        self._curves, self._question, self._noise = curves, question, kernel.noise
        self._known = self._believed = CurvePosterior(kernel, curves.sites, curves.y)
        self._best = curves.y[curves.can_win].min() if curves.can_win.any() else curves.y.min()
        # Where time is not the budget, a slot may as well stay idle as gain next to nothing.
        whole = np.median(curves.paces * curves.lengths)
        self.least_rate = _LEAST_GAIN / whole if question.time_left is None else 0.0
        # A limit that not one trial can meet is no reason to stop trying.
        left = np.inf if question.time_left is None else question.time_left
        in_reach = curves.timed & ((curves.lengths - curves.done) * curves.paces <= left)
        self._deadline = left if (in_reach & curves.alive).any() or curves.whole.any() else np.inf
        self._margin = _MARGIN * question.share_left**2
        self._predicted = np.full(len(curves.done), np.inf)
        if len(running):
            # Running trials are taken to arrive as predicted, so that nothing is tried twice.
            steps, lengths = curves.next_rung(curves.done[running]), curves.lengths[running]
            sites = Sites(curves.features[running], curves.progress(steps, lengths), running)
            self._believed, self._predicted[running] = self._known.believing(sites)

    def of_points(self, features: np.ndarray) -> np.ndarray:
        curves, count = self._curves, len(features)
        lengths, paces = curves.length(features), curves.pace(features)
        return self._rates(features, np.full(count, NEW), np.zeros(count), lengths, paces)

    def of_trials(self, trials: np.ndarray) -> np.ndarray:
        c = self._curves
        return self._rates(
            c.features[trials], trials, c.done[trials], c.lengths[trials], c.paces[trials]
        )

    def limits(self, features: np.ndarray, trial: int, rate: float) -> Limits:
        """Find, for each rung ahead, the worst loss at which going on still yields this rate."""
        curves, rows = self._curves, features[None]
        done, end, pace, best = (
            0,
            curves.length(rows)[0],
            curves.pace(rows)[0],
            self._predicted.min(),
        )
        if trial != NEW:
            done, end, pace = curves.done[trial], curves.lengths[trial], curves.paces[trial]
            best = np.delete(self._predicted, trial).min(initial=np.inf)
        best, price = min(best, self._best), self._price(pace)
        ahead = curves.rungs[(curves.rungs > done) & (curves.rungs < end)]
        steps = np.append(ahead[:_RUNGS_AHEAD], end)
        places = curves.progress(steps, end)[None]
        [mean], [covariance] = self._known.along(rows, np.array([trial]), places)
        limits = {}
        for at, step in enumerate(steps[:-1]):
            deviation = np.sqrt(max(covariance[at, at], 0) + self._noise)
            outcomes = np.linspace(
                min(best, mean[at] - 4 * deviation), mean[at] + 3 * deviation, 32
            )
            later = [at + 1, -1]
            pull = covariance[later, at] / deviation
            rates = gain_rate(
                mean[-1] + pull[1] * (outcomes - mean[at]) / deviation,
                covariance[np.ix_(later, later)] - np.outer(pull, pull),
                self._noise,
                np.minimum(best, outcomes) - self._margin,
                *np.diff([step, steps[at + 1], end])[:, None] * price,
            )
            limits[int(step)] = curves.loss(outcomes[rates >= rate].max(initial=self._best))
        return limits

    def _rates(
        self,
        features: np.ndarray,
        trials: np.ndarray,
        done: np.ndarray,
        ends: np.ndarray,
        paces: np.ndarray,
    ) -> np.ndarray:
        curves, restart, price = self._curves, self._question.restart, self._price(paces)
        rungs = np.minimum(curves.next_rung(done), ends)
        progress = curves.progress(np.column_stack([rungs, ends]), ends[:, None])
        mean, covariance = self._believed.along(features, trials, progress)
        first, rest = (rungs - done) * price + restart, (ends - rungs) * price
        if self._question.time_left is None:
            first = first + (trials == NEW) * _NEW_TRIAL_COST * (first + rest)
        best = min(self._best, self._predicted.min()) - self._margin
        rates = gain_rate(mean[:, 1], covariance, self._noise, best, first, rest)
        rates += 1e-30 * np.exp(-mean[:, 1])  # which orders what promises nothing
        overrun = _TIME_SAFETY * (restart + (ends - done) * paces) - self._deadline
        return np.where(overrun > 0, -overrun, rates)

    def _price(self, paces: np.ndarray) -> np.ndarray:
        """Give the cost of a step. Where time is not the budget, its pace counts for less."""
        if self._question.time_left is not None:
            return paces
        return np.sqrt(paces * np.median(self._curves.paces))
