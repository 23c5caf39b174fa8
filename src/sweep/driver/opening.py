"""What a run journals along with its start, and says about that."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweep.config.changes import differs
from sweep.config.job import Job
from sweep.engine.decisions import created_event
from sweep.policy import resuming
from sweep.policy.base import Start
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.objective import auto_directions
from sweep.record.state import SweepState


def opening_events(
    job: Job,
    folder: Folder,
    state: SweepState,
    points: Sequence[dict[str, Any]],
    now: float,
    ungrown: Job | None = None,
) -> list[ev.Event]:
    options = job.settings.sweep
    if state.drivers:
        changed = differs(Job.from_dict(state.driver.job), ungrown or job, answerable(state, job))
        revived = [] if changed else resuming.revivals(state, job, folder, now)
        retried = resuming.retries(
            state, folder, options.retry_failed, now, changed, options.score != "auto"
        )
        changes = resuming.changes(state, job, folder, now)
        changes += resuming.confirmation(state, job, now)
        return changes + revived + retried
    return [created_event(job, n, Start(each), now) for n, each in enumerate(points)]


def answerable(state: SweepState, job: Job) -> list[str]:
    """List the fixed settings that a resume may give: to answer, or to say what `auto` came to."""
    options, objective, settled = job.settings.sweep, state.objective, state.settled
    given = zip(
        (options.direction, *(way for _, way in options.others)), objective.metrics, strict=False
    )
    autos = auto_directions(state.driver)
    known = dict(zip(objective.metrics, objective.directions, strict=True))
    agrees = all(
        way == known[name] or (name in autos and (way == "auto" or name not in settled.directions))
        for way, name in given
    )
    free = {
        "sweep.direction": autos and agrees,
        "sweep.score": objective.inferred and settled.score in (None, options.score),
    }
    return [*state.questions, *(setting for setting, is_free in free.items() if is_free)]


def opening_notices(
    events: list[ev.Event], state: SweepState, resume: str, over: bool
) -> Iterator[str]:
    """Say what a resume's changes come to. `over`: they leave nothing to run."""
    points = len(state.study.members)
    for event in events:
        if isinstance(event, ev.RepeatsRaised) and event.points:
            numbers = ", ".join(map(str, event.points))
            yield f"Of the points so far, only the leaders get more runs: trials {numbers}."
        changed = event.changes if isinstance(event, ev.Changed) else ()
        if over and points >= state.driver.trials and any(k.startswith("space.") for k in changed):
            more = f"sweep.trials={points + max(points // 2, 1)}"
            yield f"The space is changed, but no trial is left: {resume} {more}"
