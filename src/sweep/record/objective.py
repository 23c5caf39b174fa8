"""Builds the sweep's one objective from its latest settings, and from what has been settled."""

from types import SimpleNamespace
from typing import Any, cast

from sweep.config.job import Job
from sweep.config.settings import Auto, Direction
from sweep.config.settings.schema import RETURNED
from sweep.record import events as ev
from sweep.study.names import listed_direction
from sweep.study.objective import Objective


def objective_fields(job: Job) -> dict[str, Any]:
    """Give the fields of `DriverStarted` that say what a job asks."""
    options, unnamed = job.settings.sweep, job.settings.sweep.metric is None
    return {
        "metric": options.metric or RETURNED,
        "direction": options.direction,
        "score": "returned" if unnamed else options.score,
        "others": options.others,
        "constraints": job.constraints,
        "repeats": options.runs,
        "smooth": options.smooth,
        "ties": options.ties,
        "on_nan": options.on_nan,
        "from_return": unnamed,
        "summary": "last" if options.args == "wandb" else "best",
    }


def planned_objective(job: Job) -> Objective:
    """Give a job's objective before any trial has settled anything."""
    asked = cast(ev.DriverStarted, SimpleNamespace(**objective_fields(job)))
    return objective_of(asked, ev.Settled(time=0))


def objective_of(driver: ev.DriverStarted, settled: ev.Settled, asking: bool = False) -> Objective:
    asked = [(driver.metric, driver.direction), *driver.others]

    def direction(name: str, given: Direction | Auto) -> Direction:
        if given != "auto":
            return given
        return settled.directions.get(name) or listed_direction(name) or "min"

    first, *others = ((name, direction(name, given)) for name, given in asked)
    inferred = driver.score == "auto"
    return Objective(
        *first,
        score=settled.score or "auto" if inferred else driver.score,
        others=tuple(others),
        constraints=driver.constraints,
        repeats=driver.repeats,
        smooth=driver.smooth,
        ties=driver.ties,
        on_nan=driver.on_nan,
        from_return=driver.from_return,
        inferred=inferred,
        summary=settled.summary or driver.summary,
        dense=bool(settled.dense) and driver.smooth == "auto",
        decided=not asking and settled.directions.keys() >= set(auto_directions(driver)),
    )


def auto_directions(driver: ev.DriverStarted) -> list[str]:
    """List the metrics whose direction the user has not given."""
    asked = [(driver.metric, driver.direction), *driver.others]
    return [name for name, given in asked if given == "auto"]
