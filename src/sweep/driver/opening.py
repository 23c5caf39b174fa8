"""What a run journals along with its start, and says about that."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweep.config.changes import differs
from sweep.config.job import Job
from sweep.engine import start
from sweep.engine.baseline import baseline
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.state import SweepState

Point = tuple[dict[str, Any], int]  # params and seed


def opening_events(
    job: Job,
    folder: Folder,
    state: SweepState,
    points: Sequence[Point],
    now: float,
    ungrown: Job | None = None,
) -> list[ev.Event]:
    options = job.settings.sweep
    if state.drivers:
        changed = differs(Job.from_dict(state.driver.job), ungrown or job)
        revived = [] if changed else start.revivals(state, job, folder, now)
        retried = start.retries(state, folder, options.retry_failed, now, changed)
        changes = start.changes(state, job, now) + start.confirmation(state, job, now)
        return changes + revived + retried + baseline(job, state, now)
    events: list[ev.Event] = []
    if options.warm_start:
        events = start.warm_start(job, now)
        print(f"Warm start: {len(events)} results of {options.warm_start} lie in this space.")
    given: list[ev.Event] = [ev.TrialCreated(n, *each, time=now) for n, each in enumerate(points)]
    return events + (given or baseline(job, state, now))


def opening_notices(
    events: list[ev.Event], state: SweepState, resume: str, over: bool
) -> Iterator[str]:
    """Say what a resume's changes come to. `over`: they leave nothing to run."""
    points = len(state.points)
    for event in events:
        if isinstance(event, ev.RepeatsRaised) and event.points:
            numbers = ", ".join(map(str, event.points))
            yield f"Of the points so far, only the leaders get more runs: trials {numbers}."
        changed = event.changes if isinstance(event, ev.Changed) else ()
        if over and points >= state.driver.trials and any(k.startswith("space.") for k in changed):
            more = f"sweep.trials={points + max(points // 2, 1)}"
            yield f"The space is changed, but no trial is left: {resume} {more}"
