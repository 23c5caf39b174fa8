"""Lists who leads a sweep: the ranking, the front, or the nearest where none can win."""

from collections.abc import Sequence
from itertools import islice

from sweep.record.state import SweepState, Trial
from sweep.study.point import Point
from sweep.text import count, number, printable, status_text
from sweep.views import lines
from sweep.views.table import table

NEAREST = 3


def trial_table(state: SweepState, trials: Sequence[Trial]) -> list[str]:
    """Tabulate trials, or those that stand for their points, with every measured metric."""
    objective = state.objective
    repeated, names = objective.repeats > 1, objective.measured

    def cells(trial: Trial) -> list[str]:
        result = state.study.point(trial.point)
        values = result.values if trial.runs else trial.values()
        shown = [number(values.get(name)) for name in names]
        if trial.runs:
            runs = f"{len(result.by_repeat)}/{objective.repeats}"
            return [_point_status(state, result), shown[0], number(result.error), *shown[1:], runs]
        status = "infeasible" if result.broken else lines.status_word(trial)
        return [status, *shown, str(lines.last_step(trial))]

    titles = [names[0], "error", *names[1:], "runs"] if repeated else [*names, "steps"]
    rows = [([str(trial.number), *cells(trial)], trial.params) for trial in trials]
    return table(["trial", "status", *titles], rows)


def _point_status(state: SweepState, result: Point[Trial]) -> str:
    if result.broken or result.whole:
        return "infeasible" if result.broken else "completed"
    if other := next((run for run in result.runs if run.status != "completed"), None):
        return lines.status_word(other)
    return "dropped" if result.trial.number in state.study.dropped else status_text("pending")


def front_lines(state: SweepState) -> list[str]:
    if not (front := state.study.front()):
        return []
    head = f"The front has {count(len(front), 'trial')} that no other beats on every objective:"
    return [head, *trial_table(state, front)]


def nearest_results(state: SweepState) -> list[Point[Trial]]:
    """List the points that come nearest to winning, if none can."""
    if state.objective.plain or state.best:
        return []
    return list(islice(state.study.nearest(), NEAREST))


def no_winner_lines(state: SweepState) -> list[str]:
    """Say why no trial can win though some have scores, and show the nearest."""
    if not (near := nearest_results(state)):
        return []
    objective, first = state.objective, near[0]
    if first.broken:
        why = f"No trial is feasible. The nearest, trial {first.trial.number}, breaks "
        why += printable(" and ".join(first.broken))
    elif not first.whole:
        why = f"No point has a score from all {objective.repeats} of its repeats"
    else:
        absent = [name for name in objective.measured if first.values.get(name) is None]
        why = f"No trial can win without a value of {printable(' and '.join(absent))}"
    return [f"{why}:", *trial_table(state, [result.trial for result in near])]
