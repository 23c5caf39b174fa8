"""Tells a running trial that will not meet a constraint from one that does not yet."""

from collections.abc import Iterable, Sequence

from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.space import Constraint

_MOST_CHECKED = 30  # of the newest completed trials


def is_hopeless(record: SweepState, reports: Sequence[Reported], proof: int = 0) -> bool:
    """Say whether a trial breaks a constraint that another meets, and is getting no nearer.

    With `proof`, that many whole trainings must have shown that training does not bring it nearer.
    """
    trial = record.trials[reports[-1].trial]
    for constraint in record.objective.constraints:
        own = _excesses(constraint, trial, reports)
        if not own or min(own) <= 0 or own[-1] < own[0]:
            continue
        is_stuck = len(own) > 1 and not proof
        if (is_stuck or _is_steady(record, constraint, proof or 1)) and record.best:
            return True
    return False


def _is_steady(record: SweepState, constraint: Constraint, least: int) -> bool:
    """Say whether at least so many whole trainings have left it as it was, as a model's size."""
    newest = (record.trials[number] for number in record.completed[-_MOST_CHECKED:])
    ends = [
        _excesses(constraint, t, (t.reports[0], t.reports[-1])) for t in newest if t.reports[1:2]
    ]
    pairs = [pair for pair in ends if len(pair) == 2]
    return len(pairs) >= least and all(first == last for first, last in pairs)


def _excesses(constraint: Constraint, trial: Trial, reports: Iterable[Reported]) -> list[float]:
    found = (constraint.excess(trial.params, report.metrics) for report in reports)
    return [excess for excess in found if excess is not None]
