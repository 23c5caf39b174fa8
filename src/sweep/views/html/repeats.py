"""What the report says of repeats: a point's means, and the winner's lead over it."""

from statistics import fmean, stdev
from typing import Any, NamedTuple

from sweep.config.job import Job
from sweep.record.state import SweepState, Trial
from sweep.study.statistics import can_be_told_apart, differences, scatter
from sweep.text import count, printable


class Lead(NamedTuple):
    """How the winner compares with another point, on the repeats that both completed."""

    clear: bool
    gap: float  # above 0 if the winner is better
    point: int
    text: str


def leads(state: SweepState, job: Job) -> dict[int, Lead]:
    """Compare the winner with each other point, by the test of the `runner_up` warning."""
    if state.objective.repeats == 1 or not (best := state.best):
        return {}
    own, paired = state.study.point(best.point).scores(), bool(job.settings.sweep.repeat_key)
    others = [p for p in state.study.points() if p.number != best.point and p.scores()]
    pooled = scatter(own, (point.scores() for point in others if point.feasible))
    unit = "fold" if paired and not job.settings.sweep.seeds else "repeat"
    found = {}
    for point in others:
        scores = point.scores()
        gap = fmean(differences(scores, own))
        known = point.whole or pooled is not None
        clear = known and can_be_told_apart(own, scores, paired, pooled)
        verdict = "more than the noise" if clear else "within the noise"
        text = (
            f"Over the {count(len(scores), unit)} that both completed, the winner's "
            f"{printable(state.objective.metric)} is {abs(gap):.2g} "
            f"{'better' if gap >= 0 else 'worse'} than that of point {point.number}. "
            f"That is {verdict if known else 'too little to judge by'}."
        )
        found[point.number] = Lead(clear, gap, point.number, text)
    return found


def runner_up(state: SweepState, found: dict[int, Lead]) -> Lead | None:
    """Pick the feasible point over which the winner's lead is the least sure."""
    feasible = (lead for lead in found.values() if state.study.point(lead.point).feasible)
    return None if state.objective.others else min(feasible, default=None)


def repeat_fields(
    state: SweepState, job: Job, trial: Trial, values: list[list[float | None]]
) -> dict[str, Any]:
    """Number a run within its point. The first also gets each metric's mean and standard error."""
    options, fields = job.settings.sweep, dict[str, Any](point=trial.point)
    if trial.repeat >= 0:  # or it ran before the sweep had folds, and does not count
        fields["repeat"] = trial.repeat
        if options.repeat_key:
            fields["fold"] = trial.repeat % options.repeats
    if trial.number != trial.point:
        return fields
    result = state.study.point(trial.point)
    counted = [run.number for run in result.runs if run.repeat in result.by_repeat]
    columns = zip(*(values[number] for number in counted or [trial.number]), strict=True)
    samples = [[value for value in column if value is not None] for column in columns]
    if options.repeat_key and state.best and counted and not result.whole:
        fields["levelled"] = _levelled(state, state.best, counted, values)
    return fields | {
        "runs": [run.number for run in result.runs],
        "counted": counted,
        "partial": not result.whole,
        "means": [fmean(each) if each else None for each in samples],
        "errors": [stdev(each) / len(each) ** 0.5 if each[1:] else None for each in samples],
    }


def _levelled(
    state: SweepState, best: Trial, counted: list[int], values: list[list[float | None]]
) -> list[float | None]:
    """Estimate each mean over all folds, from the gap to the winner on those that ran."""
    winner = state.study.point(best.point)
    theirs = {
        run.repeat: values[run.number] for run in winner.runs if run.repeat in winner.by_repeat
    }
    own = {state.trials[number].repeat: values[number] for number in counted}

    def of(metric: int) -> float | None:
        known = {r: value for r, row in theirs.items() if (value := row[metric]) is not None}
        gaps = [v - known[r] for r in own.keys() & known if (v := own[r][metric]) is not None]
        return fmean(known.values()) + fmean(gaps) if gaps else None

    return [of(metric) for metric in range(len(values[best.number]))]
