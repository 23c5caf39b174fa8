"""Forecasts a sweep's time and disk from a few timed trials. No I/O."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from sweep.config.settings import PrunerSettings
from sweep.policy.earned_rungs import FEWEST_FINISHED
from sweep.policy.rungs import rungs

NOISE = 1.2  # by which a few timed steps may differ from the rest
_REPORT_BYTES = 300  # in the journal and in report.html


class Range(NamedTuple):
    low: float
    high: float  # infinite where nothing bounds it


@dataclass(frozen=True)
class Cost:
    """What a trial costs at one point, in seconds and bytes."""

    start: float  # all that it costs beside its steps
    step: float
    steps: int  # that it has unpruned, or at least
    open_ended: bool = False  # it may have any number more
    checkpoint: int = 0


@dataclass(frozen=True)
class Workload:
    """What a sweep is to run."""

    points: int
    concurrency: int
    pruner: PrunerSettings
    repeats: int = 1
    has_rungs: bool = True  # False where only a return value is scored
    unpruned: int = 0  # points that go to their end, whatever their scores
    max_time: float | None = None
    trial_timeout: float | None = None
    keep_best: int = 0
    keep_more: int = 0  # the most checkpoints of paused trials and of a front
    thinking: float = 0.0  # seconds that the searcher may take for a point


def effort(steps: int, work: Workload, lenient: bool) -> tuple[float, float]:
    """Give the steps of an average point's first run, and how many whole runs follow it.

    Strictly, 1/factor of the points pass each rung, and those that pass all lose at their second
    run. Leniently, as when a searcher keeps improving, the root of that share pass, and none loses.
    """
    earned = work.pruner.grace == "auto"  # such rungs may never cut
    if work.pruner.name == "none" or (earned and lenient):
        return steps, work.repeats - 1
    passing = work.pruner.factor ** (-0.5 if lenient else -1)
    ladder = rungs(work.pruner, steps, limit=steps) if work.has_rungs else []
    stretches = enumerate(pairwise([0, *ladder, steps]))
    pruned = sum((end - start) * passing**passed for passed, (start, end) in stretches)
    first = FEWEST_FINISHED if earned else 1  # the points that meet no rung
    spared = min(max(work.unpruned, first) / work.points, 1.0)
    further = work.repeats - 1
    raced = passing ** len(ladder) * (further if lenient else min(further, 1))
    return spared * steps + (1 - spared) * pruned, spared * further + (1 - spared) * raced


def seconds(costs: Sequence[Cost], work: Workload, overhead: Range) -> Range:
    """Forecast the running time. `overhead` is what the sweep's own start and end cost.

    At the low end all points are like the cheaper half of these, and pruning is strict. At the high
    end they are like the dearer half, and it is lenient.
    """

    def run(cost: Cost, steps: float, high: bool) -> float:
        training = math.inf if high and cost.open_ended else cost.step * steps
        return cost.start + min(training, work.trial_timeout or math.inf)

    def point(cost: Cost, high: bool) -> float:
        steps, further = effort(cost.steps, work, lenient=high)
        return run(cost, steps, high) + (further and further * run(cost, cost.steps, high))

    slots = min(work.concurrency, work.points * work.repeats)
    low, high = (
        _half((point(cost, high) for cost in costs), dearer=high) * work.points / slots
        for high in (False, True)
    )
    shortest = min(run(cost, cost.steps, False) for cost in costs)
    longest = max(run(cost, cost.steps, True) for cost in costs)
    # The longest run may begin last, while the other slots stand idle.
    tail = longest * (1 - 1 / slots) if slots > 1 else 0
    least = max(low, shortest) / NOISE
    most = max(high + tail, longest) * NOISE + work.thinking * work.points
    budget = work.max_time or math.inf
    return Range(overhead.low + min(least, budget), overhead.high + min(most, budget))


def disk(costs: Sequence[Cost], work: Workload, fixed: float, files: Range) -> Range:
    """Forecast the bytes of the folder: the least at the end, and the most at any time.

    `files` is what a run leaves beside its checkpoints, and `fixed` what any sweep does.
    """
    fewest: float = work.points * (work.repeats if work.pruner.name == "none" else 1)
    most: float = work.points * work.repeats
    if work.max_time:
        slowest = max(math.inf if c.open_ended else c.start + c.step * c.steps for c in costs)
        quickest = min(cost.start + cost.step for cost in costs)
        fewest = min(fewest, work.concurrency * (work.max_time / slowest + 1))
        most = min(most, work.concurrency * (work.max_time / quickest + 1))
    sizes = [cost.checkpoint for cost in costs]
    # A running trial has its best checkpoint, its newest, and the one being written.
    held = min(work.keep_best * work.repeats + work.keep_more, most) + 3 * work.concurrency
    reports = _REPORT_BYTES * max(cost.steps for cost in costs)
    return Range(
        (fixed + fewest * files.low) / NOISE + min(work.keep_best, fewest) * min(sizes),
        (fixed + most * (files.high + reports)) * NOISE + held * max(sizes),
    )


def _half(values: Iterable[float], dearer: bool) -> float:
    ranked = sorted(values, reverse=dearer)
    return fmean(ranked[: (len(ranked) + 1) // 2])
