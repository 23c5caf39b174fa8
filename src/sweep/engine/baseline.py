"""The baseline: a first trial with the config's own values, to measure the sweep's gain by."""

from typing import Any

from sweep.config.job import Job
from sweep.config.point import own_values
from sweep.engine.doubts import spelt
from sweep.engine.start import new_trial
from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record.state import SweepState
from sweep.search.registry import BUILT_IN

FEWEST_TRIALS = 10  # below which `auto` does not spend one


def baseline(job: Job, state: SweepState, now: float) -> list[ev.Event]:
    """Create the baseline trial, if the sweep is to have one and has none."""
    options, number = job.settings.sweep, len(state.trials)
    if (
        state.baseline
        or len(state.points) >= options.trials
        or (state.drivers and options.baseline == "auto")
    ):
        return []
    point = baseline_point(job)
    if point is None or any(trial.params == point for trial in state.trials):
        return []
    return [new_trial(job, number, point, now, baseline=True)]


def baseline_point(job: Job) -> dict[str, Any] | None:
    options, space = job.settings.sweep, job.space
    sampled = job.settings.searcher.name in BUILT_IN.keys() - {"grid"}
    suits = sampled and not options.first_points and options.trials >= FEWEST_TRIALS
    if not (suits if options.baseline == "auto" else options.baseline):
        return None
    own = own_values(job)
    point: dict[str, Any] = {}
    for key in space.order:
        if key in own and space.is_active(key, point):
            point[key] = own[key]
    broken = [f"They break {text}." for text in space.broken(point)]
    if not (faults := space.faults(point) or broken):
        return space.from_unit([0.0] * len(space.dimensions), point)
    if options.baseline == "auto":
        return None
    setting = spelt(job, "sweep.baseline")
    raise UsageError(
        "\n  ".join(
            [f"{setting} is true, but the config's own values are not in the space:", *faults]
        )
        + f"\nChange the config or the space, or say {setting}=false."
    )
