"""What the curve model expects of starting a point, or of continuing a trial."""

import numpy as np

from sweep.search.curve_model import NEW, CurveKernel, CurvePosterior, Sites
from sweep.search.curves import Curves
from sweep.search.gain import gain_rate
from sweep.search.plans import Limits, Question
from sweep.search.targets import Targets

_RUNGS_AHEAD = 8
_TIME_SAFETY = 1.1  # multiplies a training's expected seconds before they meet the deadline
_LEAST_SHARE = 0.5  # of its training, that a trial must have time for where a part can win
# Losses are in standard deviations of those seen so far.
_MARGIN = 0.6  # early in a sweep only gains above this count, which makes the model explore
_LEAST_GAIN = 0.02  # a whole training must promise at least this
_NEW_TRIAL_COST = 0.15  # using up one of `sweep.trials` costs this share of a whole training


class Outlook:
    """Prices all work in one unit: the expected improvement of the best loss, for each second.

    Work that cannot reach a score in the time left has a rate below zero.
    """

    def __init__(
        self,
        curves: Curves,
        kernel: CurveKernel,
        targets: Targets,
        running: np.ndarray,
        question: Question,
    ) -> None:
        self._curves, self._question, self._noise = curves, question, kernel.noise
        self._known = self._believed = CurvePosterior(kernel, curves.sites, curves.y)
        self._targets = targets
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
            lengths = curves.lengths[running]
            steps = curves.next_rung(curves.done[running], lengths)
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
        done, end, pace = 0, curves.length(rows)[0], curves.pace(rows)[0]
        if trial != NEW:
            done, end, pace = curves.done[trial], curves.lengths[trial], curves.paces[trial]
        rivals = np.where(np.arange(len(curves.done)) == trial, np.inf, self._predicted)
        # A constraint that it breaks now may yet be met, so that is not for a limit to judge.
        targets, chances = self._targets.losses(rivals), self._targets.within(rows)
        # It goes on with any loss that reaches the target which it is most sure to count for.
        sure = self._targets.losses()[chances[0] >= min(chances.max(), 0.5)].max()
        ahead, price = np.unique(curves.rungs(end)), self._price(pace)
        ahead = ahead[(ahead > done) & (ahead < end)]
        steps = np.append(ahead[:_RUNGS_AHEAD], end)
        places = curves.progress(steps, end)[None]
        [mean], [covariance] = self._known.along(rows, np.array([trial]), places)
        limits = {}
        for at, step in enumerate(steps[:-1]):
            deviation = np.sqrt(max(covariance[at, at], 0) + self._noise)
            outcomes = np.linspace(
                min(targets.min(), mean[at] - 4 * deviation), mean[at] + 3 * deviation, 32
            )
            later = [at + 1, -1]
            pull = covariance[later, at] / deviation
            rates = gain_rate(
                mean[-1] + pull[1] * (outcomes - mean[at]) / deviation,
                covariance[np.ix_(later, later)] - np.outer(pull, pull),
                self._noise,
                np.minimum(targets, outcomes[:, None]) - self._margin,
                chances,
                *np.diff([step, steps[at + 1], end])[:, None] * price,
            )
            limits[int(step)] = curves.loss(outcomes[rates >= rate].max(initial=sure))
        return limits

    def _rates(
        self,
        features: np.ndarray,
        trials: np.ndarray,
        done: np.ndarray,
        lengths: np.ndarray,
        paces: np.ndarray,
    ) -> np.ndarray:
        curves, restart, price = self._curves, self._question.restart, self._price(paces)
        question, targets, ends = self._question, self._targets, lengths
        needed = question.rounds * lengths
        if question.partial_wins:  # then what counts is how far it gets in the time left
            needed = np.maximum(_LEAST_SHARE * lengths, done + 1)
            reach = np.floor(done + (self._deadline - restart) / paces)
            ends = np.minimum(lengths, np.maximum(reach, needed))
        rungs = np.minimum(curves.next_rung(done, lengths), ends)
        progress = curves.progress(np.column_stack([rungs, ends]), lengths[:, None])
        mean, covariance = self._believed.along(features, trials, progress)
        first, rest = (rungs - done) * price + restart, (ends - rungs) * price
        if question.time_left is None:
            first = first + (trials == NEW) * _NEW_TRIAL_COST * (first + rest)
        rest = rest + (question.rounds > 1) * ends * price  # racing gives it a second run
        losses, chances = targets.losses(self._predicted) - self._margin, targets.within(features)
        rates = gain_rate(mean[:, 1], covariance, self._noise, losses, chances, first, rest)
        rates += 1e-30 * np.exp(-mean[:, 1])  # which orders what promises nothing
        overrun = _TIME_SAFETY * (restart + (needed - done) * paces) - self._deadline
        return np.where(overrun > 0, -overrun, rates * targets.feasible(features))

    def _price(self, paces: np.ndarray) -> np.ndarray:
        """Give the cost of a step. Where time is not the budget, its pace counts for less."""
        if self._question.time_left is not None:
            return paces
        return np.sqrt(paces * np.median(self._curves.paces))
