"""Builds a job's scheduler, and the part of it that thinks in a process of its own."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.config.job import Job
from sweep.objective import Objective
from sweep.record.state import SweepState
from sweep.schedule.adaptive import AdaptiveScheduler
from sweep.schedule.asha import AshaScheduler
from sweep.schedule.base import Scheduler
from sweep.schedule.suggestions import AsyncSearcher, InlineSearcher
from sweep.search.base import Searcher
from sweep.search.registry import BUILT_IN, make_searcher

Thinker = AsyncSearcher[Any, Any]


def is_planned(job: Job) -> bool:
    """Say whether the curve model plans the sweep. It knows one score, of one run of a point."""
    objective = Objective.of(job)
    more = objective.others or any(each.metrics for each in objective.constraints)
    return job.settings.pruner.name == "adaptive" and objective.repeats == 1 and not more


def searcher_factory(job: Job) -> Callable[[], Searcher]:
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
    )


def thinker_factory(
    job: Job, clock: Callable[[], float] = time.process_time
) -> Callable[[], Thinker]:
    """Give a function that builds what the job's scheduler asks: its searcher, or its planner."""
    if is_planned(job):
        searcher = job.settings.searcher
        given = searcher.options.get("warmup") if searcher.name in BUILT_IN else None
        warmup = given or min(max(job.settings.sweep.trials // 4, 5), 8)
        return partial(_planner, searcher_factory(job), job.settings.sweep.seed, warmup)
    return partial(_searcher, searcher_factory(job), clock)


def make_scheduler(job: Job, thinker: Thinker, record: SweepState) -> Scheduler:
    kind = AdaptiveScheduler if is_planned(job) else AshaScheduler
    return kind(job.settings.pruner, thinker, record, job.last_step_hint)


def _searcher(make: Callable[[], Searcher], clock: Callable[[], float]) -> Thinker:
    return InlineSearcher(make(), clock)


def _planner(make: Callable[[], Any], seed: int, warmup: int) -> Thinker:
    from sweep.search.planner import Planner  # with scipy, which the driver does without

    return Planner(make(), seed, warmup)
