"""Works out a trial's score, checkpoint and final metrics once its task has returned."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from statistics import fmean

from msgspec import structs

from sweep.names import likely_direction
from sweep.objective import Objective, by_fit, fitted_several_times, may_return_score
from sweep.record import events as ev
from sweep.record.state import SweepState, Trial
from sweep.trial.messages import Outcome, Step

IsKept = Callable[[str], bool]  # takes a checkpoint's path


def completion(
    objective: Objective, trial: Trial, outcome: Outcome, now: float, is_kept: IsKept
) -> tuple[ev.Reported | None, ev.TrialEnded]:
    """Give the record of the trial's end, and a report that holds a score which none had."""
    metric, reports = objective.metric, trial.reports
    mapping = outcome.returned if isinstance(outcome.returned, dict) else {}
    final = {name: value for name, value in (outcome.final | mapping).items() if name != metric}
    ended = ev.TrialEnded(trial.number, "completed", outcome.cause, final=final, time=now)
    scored = objective.best_report(reports) is not None and not objective.from_return
    value, named = _returned(objective, reports, outcome, scored)

    report = None
    if not scored and (value is not None or mapping):
        # It belongs to the last step and its checkpoint, if there were any.
        last = reports[-1] if reports else ev.Reported(trial.number, 1, {}, time=now)
        found = {} if value is None else {metric: value if math.isfinite(value) else None}
        report = structs.replace(last, metrics=last.metrics | mapping | found, last=True, time=now)

    decides = not scored or objective.score == "returned"
    if value is not None and math.isfinite(value):
        step, source = _match(objective, reports, value, is_kept)
        source = source or _derived_from(reports, outcome.final, value)
        # Such as a test accuracy, where a loss is minimised.
        opposed = (
            source
            and source != metric
            and not named
            and (
                "max"
                if (source, "max") in {h[:2] for h in outcome.directions}
                else likely_direction(source)
            )
            not in (None, objective.direction)
        )
        if decides or not opposed:
            ended.returned = ev.Returned(value, named, not scored, step, source)
    elif value is not None:
        if decides or (objective.score == "auto" and may_return_score(reports)):
            ended.status, ended.cause = "diverged", f"The returned {metric} is NaN or infinite"
    elif not scored and any(metric in r.metrics for r in reports) and not objective.from_return:
        ended.status, ended.cause = "diverged", f"{metric} was NaN or infinite at every step"
    elif decides:
        ended.status, ended.ran_out = "failed", True
    return report, ended


def is_short(trial: Trial, expected_steps: int) -> bool:
    """Say whether a trial's reports end before its training was to."""
    last = trial.reports[-1]
    if last.progress is not None:
        return not last.last and last.progress < 0.999
    return not last.last and last.step < expected_steps


def is_trained(state: SweepState, trial: Trial) -> bool:
    """Say whether a trial has its score, and is known to have reported its last step."""
    if trial.score is None or not trial.reports:
        return False
    last = trial.reports[-1]
    return (last.last or (last.progress or 0) >= 0.999999) and last.fit >= state.most_fits


def fit_of(trial: Trial, step: Step) -> int:
    """Number the fit that a step belongs to. In plain code, its counters show a new one."""
    previous = next((report for report in reversed(trial.reports) if report.step < step.step), None)
    if previous is None or step.fit is not None:
        return max(step.fit or 0, previous.fit if previous else 0)
    before = previous.metrics | {"progress": previous.progress}
    now = step.metrics | {"progress": step.progress}

    def change(name: str) -> float:
        old, new = before.get(name), now.get(name)
        return 0 if old is None or new is None else new - old

    again = previous.progress == step.progress == 1
    return previous.fit + bool(
        again or change("fold") or min(map(change, ("epoch", "progress"))) < 0
    )


def logged_names(trial: Trial, outcome: Outcome) -> list[str]:
    mapping = outcome.returned if isinstance(outcome.returned, dict) else {}
    return sorted({*outcome.final, *mapping, *(n for r in trial.reports for n in r.metrics)})


def _returned(
    objective: Objective, reports: Sequence[ev.Reported], outcome: Outcome, scored: bool
) -> tuple[float | None, bool]:
    """Pick what the task gave for the metric after training, and say whether it was named so."""
    metric, result = objective.metric, outcome.returned
    number = None if isinstance(result, dict) else result
    if isinstance(result, dict) and metric in result:
        return _or_nan(result[metric]), True
    if scored or objective.from_return or (objective.score == "returned" and number is not None):
        return number, False
    reports = [report for report in reports if not report.source]  # those that the task made
    # Beside reports of other names, a number may be anything, and the metric misspelt.
    may_be_score = not reports or fitted_several_times(reports)
    if number is not None and may_be_score and not number.is_integer():
        return number, False
    if metric in outcome.final:
        return _or_nan(outcome.final[metric]), True
    return (None if reports else number), False


def _derived_from(reports: Sequence[ev.Reported], final: ev.Metrics, value: float) -> str | None:
    """Name the final metric with this value, or the reported one whose mean over fits it is."""
    known = [(name, x) for name, x in final.items() if x is not None]
    for name in reports[-1].metrics if fitted_several_times(reports) else ():
        if fits := by_fit(reports, name):
            known += [(name, fmean(map(pick, fits))) for pick in (itemgetter(-1), min, max)]
    return next((name for name, x in known if math.isclose(x, value, rel_tol=1e-6)), None)


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _match(
    objective: Objective, reports: Sequence[ev.Reported], value: float, is_kept: IsKept
) -> tuple[int | None, str | None]:
    """Find the step that reported this value, unless its checkpoint is gone, and the name."""
    # A name's first only: a "best so far" goes on showing the value at later steps.
    matches: dict[str, ev.Reported] = {}
    for report in reports:
        for name, reported in report.metrics.items():
            if reported is not None and math.isclose(reported, value, rel_tol=1e-6):
                matches.setdefault(name, report)
    saved = any(report.checkpoint for report in reports)
    for name in [objective.metric] if objective.metric in matches else matches:
        checkpoint = matches[name].checkpoint
        if not saved or (checkpoint and is_kept(checkpoint)):
            return matches[name].step, name
    return None, next(iter(matches), None)
