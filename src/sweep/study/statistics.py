"""Compares points on the repeats that they share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist, fmean, stdev

Scores = Mapping[int, float]  # of one point, by repeat
_MOST_COMPARED = 12


def differences(a: Scores, b: Scores) -> list[float]:
    return [a[repeat] - b[repeat] for repeat in a.keys() & b.keys()]


def scatter(leader: Scores, others: Iterable[Scores]) -> float | None:
    """Estimate how much a point's difference from the leader varies between repeats."""
    gaps = (differences(scores, leader) for scores in others)
    # Poor points often scatter far more than those that compete.
    return spread(sorted((each for each in gaps if len(each) > 1), key=fmean)[:_MOST_COMPARED])


def spread(samples: Iterable[Sequence[float]]) -> float | None:
    """Pool the standard deviations of some samples. None: they are too few to tell."""
    usable = [sample for sample in samples if len(sample) > 1]
    freedom = sum(len(sample) - 1 for sample in usable)
    if not freedom:
        return None
    pooled = math.sqrt(sum(stdev(sample) ** 2 * (len(sample) - 1) for sample in usable) / freedom)
    return pooled * (1 + 1 / freedom)  # an estimate from few runs may well be too small


def chance_to_catch_up(gaps: Sequence[float], deviation: float, repeats: int) -> float:
    """Give the chance that gaps like these have a mean of at most 0 once all repeats have run."""
    mean, seen = fmean(gaps), len(gaps)
    error = deviation * math.sqrt(max(repeats - seen, 0) / (repeats * seen))
    return NormalDist().cdf(-mean / error) if error else float(mean <= 0)


def can_be_told_apart(a: Scores, b: Scores, paired: bool, pooled: float | None = None) -> bool:
    """Say whether two points differ, by Student's t-test at 5%. Folds pair up, and seeds do not.

    Where one has only some of its repeats, the `pooled` deviation of a difference stands in.
    """
    from scipy.special import stdtrit

    gaps = differences(a, b)
    if len(a) != len(b):
        return pooled is None or abs(fmean(gaps)) > 2 * pooled / math.sqrt(len(gaps))
    variance, freedom = stdev(gaps) ** 2, len(gaps) - 1
    if not paired:
        variance, freedom = stdev(a.values()) ** 2 + stdev(b.values()) ** 2, 2 * freedom
    return bool(abs(fmean(gaps)) > stdtrit(freedom, 0.975) * math.sqrt(variance / len(gaps)))


def levelled(whole: Sequence[Scores]) -> Callable[[Scores, int], float]:
    """Make a function that estimates a point's score on one repeat from all that it has.

    The `whole` points, which have every repeat, show how much harder one is than another.
    """
    effects = {at: fmean(scores[at] for scores in whole) for at in (whole[0] if whole else ())}

    def level(scores: Scores, repeat: int) -> float:
        own = fmean(score - effects.get(at, 0.0) for at, score in scores.items())
        return own + effects.get(max(repeat, 0), 0.0)

    return level
