"""One step of Bayesian optimisation: fit, allow for the running trials, climb the acquisition."""

from typing import Protocol

import numpy as np

from sweep.search.encoding import Encoding
from sweep.search.evidence import Evidence, single_target
from sweep.search.gaussian import Kernel, Posterior, fit_kernel, log_expected_improvement
from sweep.search.tradeoffs import Model, Score, hypervolume_gain, log_feasibility, models
from sweep.search.transfer import Transfer
from sweep.search.trend import Trend

_COST_WEIGHT = 0.5  # the acquisition value is divided by this power of the expected time
_MARGIN, _EXPLORING_TRIALS = 1.2, 20  # in standard deviations, which fade over so many trials
_RANDOM_CANDIDATES = 200  # that join a first generation of full size
_PARENTS = 8  # the best candidates so far, from which a generation is bred
_GENERATION_SIZE = 128
_MUTATION_SIZES = (0.25, 0.12, 0.04)  # the standard deviation in each later generation


class Acquisition(Protocol):
    def __call__(
        self, kernel: Kernel, x: np.ndarray, y: np.ndarray, best: float, rng: np.random.Generator
    ) -> Score: ...


def expected_improvement(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, best: float, rng: np.random.Generator
) -> Score:
    posterior = Posterior(kernel, x, y)
    return lambda features: log_expected_improvement(*posterior.predict(features), best)


def rank_candidates(
    evidence: Evidence,
    encoding: Encoding,
    acquisition: Acquisition,
    rng: np.random.Generator,
    transfer: Transfer | None = None,
) -> np.ndarray:
    """Propose rows of unit coordinates, the most promising first."""
    x, known = encoding.features(evidence.units), evidence.known
    y = evidence.targets[known]
    kernel = transfer.fit(x[known], y) if transfer else fit_kernel(x[known], y)
    means = Posterior(kernel, x[known], y).mean(x)
    # A running trial is taken to end as predicted, which leaves little to learn beside it.
    y = np.where(known, evidence.targets, means)
    constraints, others = models(x, evidence.excesses), models(x, evidence.others)
    violations = sum((model.values.clip(0) for model in constraints), np.zeros(len(x)))
    # The trials to beat: the feasible ones in the space, or else those that come nearest.
    violations += 1e9 * ~(
        evidence.inside & encoding.allowed(np.nan_to_num(evidence.units, nan=0.5))
    )
    counted, order = violations == violations.min(), np.lexsort((means, violations))
    if others:
        first = Model(x, evidence.targets, kernel.mean)
        promise = hypervolume_gain([first, *others], counted, rng)
        order = np.argsort(single_target(evidence, rng))
    else:
        margin = _exploring_margin(len(x)) if transfer else 0.0
        promise = acquisition(kernel, x, y, means[counted].min() - margin, rng)
    cost_slopes = _COST_WEIGHT * _cost_slopes(x, evidence)
    used = {row.tobytes() for row in x.round(9)}

    def score(units: np.ndarray) -> np.ndarray:
        features = encoding.features(units)
        repeated = np.array([row.tobytes() in used for row in features.round(9)])
        worth = promise(features) + log_feasibility(constraints, features) - features @ cost_slopes
        return np.where(repeated | ~encoding.allowed(units), -np.inf, worth)

    leaders = np.nan_to_num(evidence.units[order[:4]], nan=0.5).clip(0, 1)
    return climb(score, leaders, encoding.unordered, rng)


def _exploring_margin(trials: int) -> float:
    """Ask early points for a large gain. A search with a prior has had no warm-up to explore in."""
    refines = trials % 3 == 0  # or it would never close in where the prior is right
    return 0.0 if refines else _MARGIN * max(1 - trials / _EXPLORING_TRIALS, 0)


def _cost_slopes(x: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Estimate each feature's effect on the log of a trial's seconds, at equal steps."""
    timed = (evidence.seconds > 0) & (evidence.steps > 0)
    if timed.sum() < 2:
        return np.zeros(x.shape[1])
    design = np.column_stack([x[timed], np.log(evidence.steps[timed])])
    return Trend(design, evidence.seconds[timed]).slopes[:-1]


def climb(
    score: Score,
    leaders: np.ndarray,
    unordered: np.ndarray,
    rng: np.random.Generator,
    known: np.ndarray | None = None,
    size: int = _GENERATION_SIZE,
) -> np.ndarray:
    """Maximise a score by a few generations of mutation, each scored in one call.

    `known` are good rows from an earlier climb, which let a generation be of a smaller `size`.
    """
    width = leaders.shape[1]

    def mutate(parents: np.ndarray, sigma: float, share: float) -> np.ndarray:
        children = parents[rng.integers(len(parents), size=size)]
        moved = np.clip(children + rng.normal(0, sigma, children.shape), 0, 1)
        moved = np.where(unordered, rng.random(children.shape), moved)
        return np.where(rng.random(children.shape) < share, moved, children)

    uniform = rng.random((_RANDOM_CANDIDATES * size // _GENERATION_SIZE, width))
    units = np.vstack([uniform, mutate(leaders, 0.2, min(0.8, 8 / width))])
    units = units if known is None else np.vstack([units, known])
    scores = score(units)
    for sigma in _MUTATION_SIZES:
        children = mutate(units[np.argsort(-scores)[:_PARENTS]], sigma, min(0.5, 5 / width))
        units, scores = np.vstack([units, children]), np.concatenate([scores, score(children)])
    return units[np.argsort(-scores)[: np.isfinite(scores).sum()]]
