"""Reads what a probe's trials show about their points: how they end, how fast, and how long."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from sweep.config.job import Job
from sweep.driver.forecast import Cost
from sweep.record.objective import planned_objective
from sweep.record.state import Attempt, Trial
from sweep.study.names import is_length


@dataclass(frozen=True)
class Sample:
    params: dict[str, Any]
    failure: str | None = None  # its cause
    log: tuple[str, ...] = ()  # the last lines, after a failure
    metrics: tuple[str, ...] = ()
    scored: bool = False
    steps: int = 0  # that it reported
    ended: bool = False  # by itself
    planned: int | None = None  # steps, by its progress
    start: float = 0.0  # seconds beside its steps
    step: float = 0.0  # seconds
    checkpoint: int = 0  # bytes


def sample(trial: Trial, cap: int | None, lead: float, log: Sequence[str] = ()) -> Sample:
    """Sum up a trial that was to stop at step `cap`. `lead` is the time before its task."""
    reports = trial.reports
    names = tuple(sorted({*trial.final, *(name for r in reports for name in r.metrics)}))
    scored = trial.score is not None
    # One that was cut short may fail for want of a score, which says nothing of its point.
    if trial.status not in ("completed", "timed_out") and trial.reason != "no_score":
        cause = (trial.cause or trial.status).partition("\n")[0]
        return Sample(trial.params, cause, tuple(log) * (trial.status == "failed"), names, scored)
    attempt = trial.attempts[-1]
    began, end = attempt.started, attempt.ended or attempt.started
    times = [report.time for report in reports if report.step > attempt.step] or [end]
    step = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else times[0] - began
    timed_out = trial.status == "timed_out"
    beside = (times[-1] if timed_out else end) - began - step * len(times)
    steps, planned = reports[-1].step if reports else 0, None
    if reports and (progress := reports[-1].progress):
        in_fit = sum(report.fit == reports[-1].fit for report in reports)
        planned = steps - in_fit + round(in_fit / progress)
    capped = cap is not None and steps >= cap and not reports[-1].last
    return Sample(
        trial.params,
        metrics=names,
        scored=scored,
        steps=steps,
        ended=not (timed_out or capped),
        planned=planned,
        start=lead + max(beside, 0),
        step=step,
        checkpoint=max((report.size[1] for report in reports if report.size), default=0),
    )


def turnaround(attempts: Sequence[Attempt], slots: int) -> float:
    """Give the usual seconds from one attempt's end to the start of the next in its slot."""
    starts = sorted(attempt.started for attempt in attempts)[slots:]
    ends = sorted(attempt.ended for attempt in attempts if attempt.ended)
    gaps = [max(start - end, 0) for start, end in zip(starts, ends, strict=False)]
    return median(gaps) if gaps else min((attempt.lead for attempt in attempts), default=0)


def unseen(job: Job, samples: Sequence[Sample]) -> list[str]:
    """List the metrics that the sweep needs, and that no sample has."""
    objective = planned_objective(job)
    seen = {name for each in samples for name in each.metrics}
    seen |= {name for each in objective.constraints for name, _ in each.constants}
    seen |= {objective.metric for each in samples if each.scored}
    return [name for name in objective.measured if name not in seen]


def length(job: Job, own: Sample, others: Sequence[Sample]) -> tuple[int | None, str]:
    """Give the steps of an unpruned trial at a sample's point, and say what that rests on."""
    cap = job.settings.pruner.max_steps
    swept = {key: value for key, value in own.params.items() if is_length(key)}
    longest = max((other.steps for other in others if other.ended), default=0)
    steps: Any = None
    if cap and "${pruner.max_steps}" in repr(job.config):  # the probe's own cap has shortened it
        steps, basis = cap, "pruner.max_steps"
    elif own.ended:
        steps, basis = max(own.steps, 1), "a run to its end"
    elif own.planned:
        steps, basis = own.planned, "the reported progress"
    elif longest >= own.steps > 0 and not swept:
        steps, basis = longest, "a run to its end"
    elif own.steps:
        key, hint = next(iter(swept.items()), ("the config's epochs", job.last_step_hint))
        if type(hint) is int and hint >= own.steps:
            steps, basis = hint, f"a guess that it reports once for each of {key}"
        elif cap:
            steps, basis = cap, "a guess that it runs until pruner.max_steps"
    if steps is None:
        return None, ""
    return (cap, "pruner.max_steps") if cap and cap < steps else (steps, basis)


def costs(job: Job, samples: Sequence[Sample]) -> list[Cost]:
    """List the cost of each point that works."""
    working = [each for each in samples if not each.failure]
    lengths = (length(job, each, working)[0] for each in working)
    return [
        Cost(each.start, each.step, steps or max(each.steps, 1), steps is None, each.checkpoint)
        for each, steps in zip(working, lengths, strict=True)
    ]
