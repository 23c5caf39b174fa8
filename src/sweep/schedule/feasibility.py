"""Tells a running trial that will not meet a constraint from one that does not yet."""

from collections.abc import Sequence

from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.space import Constraint


def is_hopeless(record: SweepState, reports: Sequence[Reported]) -> bool:
    """Say whether a trial breaks a constraint that another meets, and is getting no nearer."""
    trial = record.trials[reports[-1].trial]
    for constraint in record.objective.constraints:
        own = _excesses(constraint, trial, reports)
        if not own or min(own) <= 0 or own[-1] < own[0]:
            continue
        if (len(own) > 1 or _is_steady(record, constraint)) and any(
            result.eligible for result in record.results()
        ):
            return True
    return False


def _is_steady(record: SweepState, constraint: Constraint) -> bool:
    """Say whether whole trainings have left it as it was, as they do a model's size."""
    whole = (trial for trial in record.trials if trial.status == "completed")
    ends = [_excesses(constraint, t, t.reports[:1] + t.reports[1:][-1:]) for t in whole]
    pairs = [pair for pair in ends if len(pair) == 2]
    return bool(pairs) and all(first == last for first, last in pairs)


def _excesses(constraint: Constraint, trial: Trial, reports: Sequence[Reported]) -> list[float]:
    found = (constraint.excess(trial.params, report.metrics) for report in reports)
    return [excess for excess in found if excess is not None]
