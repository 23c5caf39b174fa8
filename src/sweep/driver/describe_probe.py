"""Describes what a probe has found, and its forecast."""

import math
import textwrap
from collections.abc import Sequence

from sweep.config.job import Job
from sweep.config.settings.schema import ALL
from sweep.driver.forecast import Range, Workload
from sweep.driver.samples import Sample, length, unseen
from sweep.errors import did_you_mean
from sweep.record.objective import planned_objective
from sweep.text import clip, count, duration, params_text, printable

_MOST_NAMES = 40


def describe_samples(job: Job, samples: Sequence[Sample]) -> list[str]:
    lines, causes = [], set()
    for sample in samples:
        lines += _wrapped(params_text(sample.params) or "The config's own values", "  ")
        lines += _wrapped(_outcome(sample), "    ")
        if sample.failure not in causes:
            lines += [f"      | {clip(line, 200)}" for line in sample.log]
        causes.add(sample.failure)
    return lines + [line for text in _metrics(job, samples) for line in _wrapped(text)]


def describe_forecast(
    job: Job, samples: Sequence[Sample], work: Workload, seconds: Range, disk: Range
) -> list[str]:
    working = [sample for sample in samples if not sample.failure]
    lengths = [length(job, sample, working) for sample in working]
    known = [steps for steps, _ in lengths if steps]
    time = f"at least {duration(seconds.low)}"
    if math.isfinite(seconds.high):
        time = " to ".join(dict.fromkeys(map(duration, seconds)))
    notes = []
    if known:
        span = f"{min(known):,} to " * (min(known) < max(known)) + count(max(known), "step")
        bases = dict.fromkeys(basis for steps, basis in lengths if steps)
        notes.append(f"An unpruned trial has {span}, by {' and '.join(bases)}.")
    if unknown := len(lengths) - len(known):
        notes.append(
            f"A trial's length is unknown at {count(unknown, 'point')}, where it did not end. "
            "Probe for longer, as with --probe=10m, or call sweep.report(metrics, progress=SHARE)."
        )
    if not all(sample.ended for sample in working):
        notes.append("Early stopping, later fits and work after training are not allowed for.")
    if len(working) < len(samples):
        notes.append("Trials that fail or diverge will make it shorter.")
    options = job.settings.sweep
    if work.points < ALL and work.max_time and seconds.high > work.max_time:
        notes.append("sweep.max_time may end it before all trials have run.")
    if options.target is not None or options.patience:
        fixed = options.trials < ALL or options.max_time
        notes.append(f"Its scores may end it sooner{'' if fixed else ', or far later'}.")
    budget = count(work.points, "trial")
    if work.points == ALL:
        budget = f"as many trials as fit in {duration(work.max_time or 0)}"
    elif work.repeats > 1:
        budget = f"{count(work.points, 'point')} of up to {work.repeats} runs"
    return [
        f"Forecast for {budget}, {work.concurrency} at once:",
        f"  time: {time}",
        f"  disk: {_size(disk.low)} to {_size(disk.high)}{' or more' * bool(unknown)}",
        *(line for note in notes for line in _wrapped(printable(note), "  ")),
    ]


def _outcome(sample: Sample) -> str:
    if sample.failure:
        return f"fails: {clip(printable(sample.failure), 400)}"
    if not sample.steps:
        verb = "ended" if sample.ended else "still ran"
        return f"{verb} after {sample.step:.3g} s, with no report"
    text = f"{count(sample.steps, 'step')} of {sample.step:.3g} s{', to its end' * sample.ended}"
    text += f"; {sample.start:.2g} s to start and end"
    return text + f"; checkpoint {_size(sample.checkpoint)}" * bool(sample.checkpoint)


def _metrics(job: Job, samples: Sequence[Sample]) -> list[str]:
    objective = planned_objective(job)
    names = sorted({name for sample in samples for name in sample.metrics})
    shown = ", ".join(names[:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES))
    lines = [printable(f"Metrics seen: {shown or 'none'}")]
    ended = any(sample.ended for sample in samples)
    for name in unseen(job, samples):
        if objective.from_return and name in objective.metrics:
            lines += ["The task returned no score, and sweep.metric=null needs one."] * ended
        elif names or ended:
            setting = "sweep.metric" if name in objective.metrics else "sweep.constraints"
            fault = f"{setting} names {name}, which is not among them.{did_you_mean(name, names)}"
            lines.append(
                printable(fault) + " It may yet come: no trial ran to its end." * (not ended)
            )
    return lines


def _size(amount: float) -> str:
    power = min(int(math.log(max(amount, 1), 1024)), 4)
    value = amount / 1024**power
    return f"{value:.{int(power and value < 10)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        80,
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
