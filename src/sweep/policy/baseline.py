"""The baseline: a first trial with the config's own values, to measure the sweep's gain by."""

from collections.abc import Iterator
from typing import Any

from sweep.config.job import Job
from sweep.config.point import own_values
from sweep.errors import UsageError
from sweep.policy.base import Change, Decision, GoOn, Start, View, Wrapper
from sweep.record.events import Reported
from sweep.search.registry import BUILT_IN

FEWEST_TRIALS = 10  # below which `auto` does not spend one


class Baseline(Wrapper):
    """Creates the baseline trial as a run opens. It and earlier sweeps' leaders are not pruned."""

    _opened = False

    def review(self, view: View) -> Iterator[Change]:
        record, options = view.record, self.job.settings.sweep
        opening, self._opened = not self._opened, True
        late = (len(record.drivers) > 1 or record.prior) and options.baseline == "auto"
        if opening and not (late or record.baseline) and len(record.study.members) < options.trials:
            point = baseline_point(self.job)
            if point is not None and all(trial.params != point for trial in record.trials):
                yield Start(point, baseline=True)
        yield from self.inner.review(view)

    def judge(self, view: View, report: Reported) -> Decision:
        trials, decision = view.record.trials, self.inner.judge(view, report)
        first = trials[trials[report.trial].point]
        return GoOn() if first.baseline or first.leader else decision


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
    setting = job.setting_name("sweep.baseline")
    raise UsageError(
        "\n  ".join(
            [f"{setting} is true, but the config's own values are not in the space:", *faults]
        )
        + f"\nChange the config or the space, or say {setting}=false."
    )
