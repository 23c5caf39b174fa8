"""Plans for `pruner=adaptive`: which point to start, which trial to take up, who goes on."""

import numpy as np
from threadpoolctl import ThreadpoolController

from sweep.search.acquire import climb
from sweep.search.base import Observation, Params, apply_changes
from sweep.search.bayes import GpSearch
from sweep.search.checked import CheckedSearcher
from sweep.search.curve_model import NEW, KernelFit
from sweep.search.curves import Curves
from sweep.search.encoding import Encoding
from sweep.search.evidence import select
from sweep.search.outlook import Outlook
from sweep.search.plans import Plan, Question
from sweep.search.targets import Targets
from sweep.search.tried import Tried, stream

_MOST_FINISHED = 100
_LEAST_HEDGE, _MOST_HEDGE = 0.1, 0.3
_REFIT_AFTER = 1.15  # times as many questions as at the last fit


class Planner:
    """Answers each question with a plan.

    The model proposes the points in place of a `gp` or `hebo` searcher. Any other keeps that job.
    """

    def __init__(self, searcher: CheckedSearcher, seed: int, warmup: int = 8) -> None:
        self._searcher, self._space, self._seed = searcher, searcher.space, seed
        self._proposes = isinstance(searcher.searcher, GpSearch)
        self._warmup = warmup  # trials that report before the model is used
        self._history: list[Observation] = []
        self._tried, self._encoding = Tried(self._space), Encoding(self._space)
        width = len(self._space.dimensions)
        transfer = searcher.searcher.transfer if isinstance(searcher.searcher, GpSearch) else None
        self._fit = KernelFit(self._encoding.features(np.zeros((1, width))).shape[1], transfer)
        self._asked = self._fitted = 0
        self._runners_up = np.empty((0, width))  # of the last proposal; they seed the next
        self._rng = np.random.default_rng(seed)
        self._pools = ThreadpoolController()

    def ask(self, question: Question) -> None:
        apply_changes(self._history, question.changes)
        # More threads only slow matrices this small, and take cores from the trials.
        with self._pools.limit(limits=1):
            self._answer = self._plan(question)

    def answer(self) -> Plan | None:
        return self._answer

    def _plan(self, question: Question) -> Plan:
        history = self._history
        self._tried.update(history)
        placed = (
            at
            for at in select(history, _MOST_FINISHED)
            if history[at].status == "running" or self._space.can_place(history[at].params)
        )
        chosen = sorted({*placed, *question.paused})
        trials = [history[position] for position in chosen]
        told = sum(bool(trial.losses) or trial.status != "running" for trial in trials)
        if told < self._warmup or not any(trial.losses for trial in trials):
            return Plan(self._searcher.suggest(history))

        units = np.array([self._space.to_unit(trial.params) for trial in trials])
        curves = Curves(trials, self._encoding.features(units), question)
        self._asked += 1
        if self._asked >= _REFIT_AFTER * self._fitted:
            self._fit.fit(curves.sites, curves.y)
            self._fitted = self._asked
        waits = np.isin(chosen, question.paused)
        paused, running = np.flatnonzero(waits), np.flatnonzero(curves.alive & ~waits)
        targets = Targets(curves, trials, self._rng)
        outlook = Outlook(curves, self._fit.kernel, targets, running, question)

        point, rate = self._propose(outlook, units[targets.order], len(targets.leaders))
        rate, random_point = max(rate, outlook.least_rate), self._random_point()
        rates = outlook.of_trials(paused) if len(paused) else np.empty(0)
        order = np.argsort(-rates)
        worthy = int((rates >= rate).sum())
        going = [*running, *paused[order[:1]]]
        # What a slot would do instead, once the best waiting trial has had its turn.
        others = np.append(rates[order[:2]], [rate, rate])
        limits = {
            chosen[at]: outlook.limits(curves.features[at], at, max(rate, others[int(waits[at])]))
            for at in going
        }
        if random_point and self._rate(outlook, random_point) < 0:
            random_point = None
        left = (curves.lengths - curves.done) * curves.paces + question.restart
        return Plan(
            point,
            random_point,
            [chosen[at] for at in paused[order]],
            worthy,
            limits,
            outlook.limits(self._features(point)[0], NEW, rate) if point else {},
            outlook.limits(self._features(random_point)[0], NEW, rate) if random_point else {},
            hedge_share(history, chosen[targets.leaders.max(initial=targets.order[0])]),
            point is not None and self._rate(outlook, point) < 0,
            {chosen[at]: float(left[at]) for at in np.flatnonzero(curves.alive)},
        )

    def _propose(
        self, outlook: Outlook, ranked: np.ndarray, leading: int
    ) -> tuple[Params | None, float]:
        """Give the point to start next, and the rate that a new point promises."""

        def rates(units: np.ndarray) -> np.ndarray:
            found = outlook.of_points(self._encoding.features(units))
            return np.where(self._encoding.allowed(units), found, -1e30)

        if not self._proposes:
            anywhere = self._rng.random((64, ranked.shape[1]))
            return self._searcher.suggest(self._history), float(rates(anywhere).clip(0).mean())
        leaders = np.nan_to_num(ranked[: leading + 2], nan=0.5).clip(0, 1)
        found = climb(rates, leaders, self._encoding.unordered, self._rng, self._runners_up, 48)
        self._runners_up = found[1:12]
        points = (self._space.from_unit(units) for units in found)
        point = (
            next((each for each in points if each not in self._tried), None) or self._random_point()
        )
        rate = self._rate(outlook, point) if point else float(rates(found[:1])[0])
        return self._searcher.first_point(self._tried) or point, rate

    def _random_point(self) -> Params | None:
        if not self._proposes or self._searcher.first_point(self._tried):
            return None
        return self._tried.random_untried(stream(self._seed, "hedge", len(self._history)))

    def _rate(self, outlook: Outlook, point: Params) -> float:
        return float(outlook.of_points(self._features(point))[0])

    def _features(self, point: Params) -> np.ndarray:
        return self._encoding.features(np.array([self._space.to_unit(point)]))


def hedge_share(history: list[Observation], best: int) -> float:
    """Give each hedge its share of the time, from the place of the best in the history.

    The model chose each trial since then for a gain that it predicted, and that did not come.
    """
    seconds = [trial.seconds or 0.0 for trial in history]
    in_vain = sum(seconds[best + 1 :]) / (sum(seconds) or 1.0)
    return min(max(in_vain - 0.3, _LEAST_HEDGE), _MOST_HEDGE)
