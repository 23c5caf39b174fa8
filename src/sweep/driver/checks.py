"""Checks a job and its task before any trial starts."""

from collections.abc import Callable

from sweep.config.changes import check_continuation
from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.key_checks import check_named_keys
from sweep.driver.opening import answerable
from sweep.driver.task_host import TaskHost
from sweep.engine.measures import never_given
from sweep.placement.planner import check_policy
from sweep.policy.build import searcher_factory
from sweep.record.state import SweepState
from sweep.record.vault import check_revealed
from sweep.search.registry import resolve_name
from sweep.views.trackers import check_tracker


def settled(job: Job, state: SweepState, ungrown: Job | None = None) -> Job:
    """Check all that needs neither Ray nor the task, and settle the job's searcher."""
    stored = Job.from_dict(state.driver.job) if state.drivers else None
    if job.settings.searcher.name == "auto":
        name = state.driver.searcher if stored else resolve_name("auto")
        job = with_overrides(job, [f"searcher={name}"])
    job = job.with_defaults(
        {"pruner.name": job.settings.pruner.name} | (stored.defaults if stored else {})
    )
    check_revealed(job)
    check_named_keys(job)
    if stored:
        check_resumable(stored, ungrown or job, state)
    if job.settings.searcher.name == "grid" and "sweep.trials" in job.defaulted:
        points = (state.trials[point].params for point in state.study.members)
        if outside := sum(not job.space.offers(params) for params in points):
            job = with_overrides(job, [f"sweep.trials={job.settings.sweep.trials + outside}"])
    check_policy(job.settings)
    check_tracker(job.settings.tracker)
    return job


def check_task(
    job: Job, state: SweepState, host: TaskHost, meanwhile: Callable[[], None] = lambda: None
) -> tuple[str, ...]:
    """Give the heavy libraries that the task imports."""
    has_run = state.study.scored and Job.from_dict(state.driver.job).spec == job.spec
    found = host.import_task(job, meanwhile, new_space=not has_run)
    searcher_factory(job)()
    host.run_hook(job, "check")
    return found


def check_resumable(stored: Job, job: Job, state: SweepState) -> None:
    """Refuse a changed config whose scores would not compare with the stored ones.

    A sweep that failed with no score has nothing to compare, so it may be mended freely.
    """
    broken = state.state == "failed" and all(trial.score is None for trial in state.trials)
    if not (broken and stored.spec == job.spec):
        same_first = stored.settings.sweep.metric == job.settings.sweep.metric
        misspelt = same_first and set(never_given(state)) & set(state.objective.metrics)
        free = answerable(state, job) + ["sweep.metric"] * bool(misspelt)
        check_continuation(stored, job, free, state.state == "finished")
