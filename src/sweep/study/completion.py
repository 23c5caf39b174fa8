"""Reads what a task has returned: its score, the step that goes with it, and the final metrics."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

from msgspec import structs

from sweep.study.names import COUNTERS
from sweep.study.reports import Ending, Metrics, Reason, Reported, Returned
from sweep.study.run import Run

IsKept = Callable[[str], bool]  # takes a checkpoint's path
_MOST_FOLDS = 30  # that are looked for in reports which do not mark them


class Completion(NamedTuple):
    status: Ending
    reason: Reason | None
    cause: str | None
    returned: Returned | None
    final: Metrics
    report: Reported | None  # that holds a score which no report had


def completion(
    run: Run, result: float | Metrics | None, final: Metrics, now: float, is_kept: IsKept
) -> Completion:
    """Work out how a run ends whose task gave this `result`, and these metrics after training."""
    objective, reports, metric = run.objective, run.reports, run.objective.metric
    mapping = result if isinstance(result, dict) else {}
    scored = bool(run.curve.fits) and not objective.from_return
    value, named = _returned(run, result, final, scored)
    # Where other runs have reported the metric, this is an exit code.
    if (
        not (scored or named)
        and value in (0, 1)
        and objective.inferred
        and objective.score != "auto"
    ):
        value = None

    report = None
    if not scored and (value is not None or mapping):
        # It belongs to the last step and its checkpoint, if there were any.
        last = reports[-1] if reports else Reported(run.number, 1, {}, time=now)
        found = {} if value is None else {metric: value if math.isfinite(value) else None}
        report = structs.replace(last, metrics=last.metrics | mapping | found, last=True, time=now)
    rest = {name: each for name, each in (final | mapping).items() if name != metric}
    done = Completion("completed", None, None, None, rest, report)

    decides = not scored or objective.score == "returned"
    if value is not None and math.isfinite(value):
        step, source = _match(run, value, is_kept)
        source = source or next(sources(run, final, value), None)
        return done._replace(returned=Returned(value, named, not scored, step, source))
    if value is not None and (decides or (objective.score == "auto" and may_return_score(run))):
        cause = f"The returned {metric} is NaN or infinite"
    elif not scored and metric in run.curve.names and not objective.from_return:
        cause = f"{metric} was NaN or infinite at every step"
    else:
        return done._replace(status="failed", reason="no_score") if decides else done
    return done._replace(status="diverged", reason="nan", cause=cause)


def is_short(run: Run, expected_steps: int) -> bool:
    """Say whether a run's reports end before its training was to."""
    last = run.reports[-1]
    if last.progress is not None:
        return not last.last and last.progress < 0.999
    return not last.last and last.step < expected_steps


def is_trained(run: Run, last_fit: int, peers_steps: int = 0) -> bool:
    """Say whether a run has all that its score needs, and has reported its last step.

    Where it does not say which that is, it is the step at which its longest peer ended.
    """
    if not run.curve.fits or run.rule == "returned":
        return False
    last = run.reports[-1]
    done = last.step == peers_steps if last.progress is None else last.progress >= 0.999999
    return (last.last or done) and last.fit >= last_fit


def may_return_score(run: Run) -> bool:
    """Say whether what the task returns comes before its reports, where the user has not said."""
    return len(run.curve.trainings(by_fold=False)) > 1 or bool(run.reports[-1].source)


def sources(run: Run, final: Metrics, value: float) -> Iterator[str]:
    """Name the metrics that had this value, or this mean over folds. The sweep's comes first."""
    metric = run.objective.metric
    for name in sorted(
        (run.curve.names | final.keys()) - COUNTERS, key=lambda name: (name != metric, name)
    ):
        known = [final.get(name), *(r.metrics.get(name) for r in run.reports), *_means(run, name)]
        if any(each is not None and is_close(each, value) for each in known):
            yield name


def is_mean_of_folds(run: Run, value: float) -> bool:
    """Say whether a value, maybe rounded, is the mean over equal parts of the reports."""
    return any(
        is_close(each, value) or value in (round(each, digits) for digits in range(3, 7))
        for each in _means(run, run.objective.metric)
    )


def equal_parts(values: list[float]) -> list[list[list[float]]]:
    """List the ways to split values into what may be folds that nothing marks."""
    sizes = (len(values) // n for n in range(2, _MOST_FOLDS + 1) if not len(values) % n)
    return [[values[at : at + size] for at in range(0, len(values), size)] for size in sizes]


def is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _means(run: Run, name: str) -> Iterator[float]:
    """Give a metric's means over the fits, or over equal parts that may be unmarked folds."""
    fits: dict[int, list[float]] = {}
    for report in run.reports:
        if (value := report.metrics.get(name)) is not None:
            fits.setdefault(report.fit, []).append(value)
    splits = equal_parts(*fits.values()) if len(fits) == 1 else [list(fits.values())]
    for parts in filter(None, splits):
        for pick in (itemgetter(-1), min, max):
            yield sum(pick(part) / len(parts) for part in parts)


def _returned(
    run: Run, result: float | Metrics | None, final: Metrics, scored: bool
) -> tuple[float | None, bool]:
    """Pick what the task gave for the metric after training, and say whether it was named so."""
    objective, metric = run.objective, run.objective.metric
    number = None if isinstance(result, dict) else result
    if isinstance(result, dict) and metric in result:
        return _or_nan(result[metric]), True
    if scored or objective.from_return or (objective.score == "returned" and number is not None):
        return number, False
    reports = [report for report in run.reports if not report.source]  # those that the task made
    # Beside reports of other names, a number may be anything, and the metric misspelt.
    may_be_score = not reports or reports[-1].fit > reports[0].fit
    if number is not None and may_be_score and not number.is_integer():
        return number, False
    if metric in final:
        return _or_nan(final[metric]), True
    return (None if reports else number), False


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _match(run: Run, value: float, is_kept: IsKept) -> tuple[int | None, str | None]:
    """Find the step that reported this value, unless its checkpoint is gone, and the name."""
    # A name's first only: a "best so far" goes on showing the value at later steps.
    matches: dict[str, Reported] = {}
    for report in run.reports:
        for name, reported in report.metrics.items():
            if reported is not None and is_close(reported, value) and name not in COUNTERS:
                matches.setdefault(name, report)
    metric = run.objective.metric
    for name in [metric] if metric in matches else matches:
        checkpoint = matches[name].checkpoint
        if not run.resume_point or (checkpoint and is_kept(checkpoint)):
            return matches[name].step, name
    return None, metric if metric in matches else next(iter(matches), None)
