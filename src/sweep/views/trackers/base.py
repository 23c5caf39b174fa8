"""What the feed asks of a tracker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.space.dimensions import spell


@dataclass(frozen=True)
class Source:
    """The sweep that is being sent."""

    id: str  # stays the same when the sweep is resumed or moved
    name: str
    metric: str
    dir: Path
    options: Mapping[str, Any]


class Run(Protocol):
    last_step: int  # the newest that the tracker had when the run was opened, or -1

    def log(self, reports: Sequence[Reported]) -> None: ...

    def close(self, trial: Trial) -> None:
        """Record the trial's status and score. An unfinished trial's run can be opened again."""


class Tracker(Protocol):
    destination: str  # where the runs go; a change sends everything again
    rewrites: bool  # opening a run empties it, so a repeated step can replace its first value

    def open(self, trial: Trial) -> Run:
        """Open the trial's one run, new or continued."""


def run_name(trial: Trial) -> str:
    return f"trial-{trial.number:04d}"


def flat_params(trial: Trial) -> dict[str, Any]:
    return {
        key: value if isinstance(value, str | int | float) else spell(value)
        for key, value in trial.params.items()
    }


def numbers(report: Reported) -> dict[str, float]:
    return {key: math.nan if value is None else value for key, value in report.metrics.items()}
