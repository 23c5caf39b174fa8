"""Builds a job's policy, and the part of it that runs in a process of its own."""

import pkgutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.config.job import Job
from sweep.config.settings.choices import PRUNERS
from sweep.policy import wrappers
from sweep.policy.base import Policy
from sweep.policy.baseline import Baseline
from sweep.policy.racing import Racing
from sweep.policy.suggestions import AsyncSearcher, InlineSearcher, NewPoints
from sweep.record.state import SweepState
from sweep.search.base import EarlierScores, Searcher
from sweep.search.registry import BUILT_IN, make_searcher

AnySearcher = AsyncSearcher[Any, Any]
# Around every policy, the innermost first.
_WRAPPERS = (
    wrappers.PauseLimit,
    wrappers.AddedFirst,
    wrappers.Exclusions,
    wrappers.OwnReports,
    Baseline,
    wrappers.Limits,
    wrappers.GoodEnough,
    wrappers.HealthChecks,
)


def make_policy(job: Job, searcher: AnySearcher, record: SweepState) -> Policy:
    pruner = pkgutil.resolve_name(PRUNERS[job.settings.pruner.name])
    if is_planned(job):  # it chooses the points too
        policy: Policy = Racing(pruner(job, searcher, record), job)
    else:
        policy = pruner(Racing(NewPoints(searcher, record), job), job)
    return wrapped(wrappers.UnfinishedFirst(policy, job), job)


def wrapped(policy: Policy, job: Job) -> Policy:
    """Add what every sweep does, whichever policy chooses its points."""
    for wrapper in _WRAPPERS:
        policy = wrapper(policy, job)
    return policy


def is_planned(job: Job) -> bool:
    """Say whether the curve model plans the sweep."""
    return job.settings.pruner.name == "adaptive"


def searcher_factory(job: Job, earlier: Sequence[EarlierScores] = ()) -> Callable[[], Searcher]:
    """Give a function that builds the job's searcher, here or in a helper process."""
    if job.launch_dir not in sys.path:  # where the user's own searcher lives
        sys.path.insert(0, job.launch_dir)
    settings, options = job.settings, job.settings.sweep
    searcher = settings.searcher
    if is_planned(job) and searcher.name in ("auto", "hebo"):
        searcher = replace(searcher, name="gp")  # only its warm-up is used, which needs no torch
    return partial(
        make_searcher,
        searcher,
        job.space,
        options.seed,
        settings.pruner,
        options.first_points,
        earlier,
    )


def async_searcher_factory(
    job: Job, clock: Callable[[], float] = time.process_time, earlier: Sequence[EarlierScores] = ()
) -> Callable[[], AnySearcher]:
    """Give a function that builds what the job's policy asks: its searcher, or its planner."""
    if is_planned(job):
        searcher = job.settings.searcher
        given = searcher.options.get("warmup") if searcher.name in BUILT_IN else None
        warmup = given or min(max(job.settings.sweep.trials // 4, 5), 8)
        return partial(_planner, searcher_factory(job, earlier), job.settings.sweep.seed, warmup)
    return partial(_searcher, searcher_factory(job, earlier), clock)


def _searcher(make: Callable[[], Searcher], clock: Callable[[], float]) -> AnySearcher:
    return InlineSearcher(make(), clock)


def _planner(make: Callable[[], Any], seed: int, warmup: int) -> AnySearcher:
    from sweep.search.planner import Planner  # with scipy, which the driver does without

    return Planner(make(), seed, warmup)
