"""Describes the search in words, for `plan` and the start of every run."""

from shutil import get_terminal_size

from sweep.config.job import Job
from sweep.driver.scheduling import is_planned
from sweep.engine import doubts
from sweep.engine.baseline import baseline_point
from sweep.objective import Objective
from sweep.schedule.rungs import rungs

_RUNGS_SHOWN = 6


def describe_search(job: Job) -> str:
    settings, objective = job.settings, Objective.of(job)
    options, size = settings.sweep, job.space.size
    budget = f"{options.trials} {'points' if options.repeats > 1 else 'trials'}"
    if size is not None and size <= options.trials:
        budget = f"all {size} points of the space" if size > 1 else "the space's one point"
    elif size is not None and settings.searcher.name == "grid":
        budget += f", which leaves out {size - options.trials:,} of the grid's {size:,} points"
    if options.max_time is not None:
        budget += f" or {options.max_time:g} s"
    searcher = settings.searcher.name
    if is_planned(job) and searcher in ("gp", "hebo"):
        searcher = "the adaptive scheduler's model"
    lines = [f"Search: {objective.describe()}, by {searcher}, in {budget}"]
    dimensions = job.space.describe()
    width = max((len(key) for key, _ in dimensions), default=0)
    for key, domain in dimensions:
        row = f"  {key:<{width}}  {domain}"
        lines += (
            [row] if len(row) <= get_terminal_size().columns else [f"  {key}", f"      {domain}"]
        )
    lines += _describe_constraints(job) + _describe_repeats(job)
    if baseline_point(job) is not None:
        lines.append("A new sweep first tries the config's own values, unpruned (sweep.baseline).")
    if objective.from_return:
        pruned = "no run is cut short" if options.repeats > 1 else "nothing is pruned"
        lines.append(f"No metric is set: the function's return value is the score, and {pruned}.")
        return "\n".join(lines)
    lines.append(objective.rule())
    if objective.measured[1:]:
        lines.append(f"The values of {', '.join(objective.measured[1:])} are those of that step.")
    lines += [f"Warning: {text}" for text in doubts.direction_by_name(job, objective.metric)]
    return "\n".join([*lines, _describe_pruning(job)])


def _describe_constraints(job: Job) -> list[str]:
    return [
        f"A trial cannot win unless its metrics meet {each.text}."
        if each.metrics
        else f"A point is not run unless it meets {each.text}."
        for each in job.constraints
    ]


def _describe_repeats(job: Job) -> list[str]:
    options = job.settings.sweep
    if options.repeats == 1:
        return []
    varied = (
        f"{options.repeat_key} from 0 to {options.repeats - 1}"
        if options.repeat_key
        else "new seeds"
    )
    lines = [f"Each point runs {options.repeats} times, with {varied}, and scores their mean."]
    if job.settings.pruner.name != "none":
        lines.append("  A point that falls behind gets no more runs.")
    return lines


def _describe_pruning(job: Job) -> str:
    pruner, epochs = job.settings.pruner, job.last_step_hint
    cap = f" Trials end at step {pruner.max_steps}." if pruner.max_steps else ""
    if pruner.name == "none":
        return f"Nothing is pruned (pruner=none).{cap}"
    fix = "Lower pruner.grace, or say pruner=none."
    if not (steps := rungs(pruner, None, _RUNGS_SHOWN + 1)):
        return (
            f"Warning: nothing can be pruned, as pruner.grace={pruner.grace} is at or past the "
            f"last step, {pruner.max_steps}. {fix}"
        )
    # The config only suggests how many steps there are: a task may report more often.
    early = rungs(pruner, epochs, _RUNGS_SHOWN + 1)
    listed = early or steps
    shown = ", ".join(map(str, listed[:_RUNGS_SHOWN]))
    shown += ", and so on" if len(listed) > _RUNGS_SHOWN else ""
    rule = f"ASHA keeps the best 1/{pruner.factor:g}"
    rule = "A model chooses who goes on" if is_planned(job) else rule
    lines = [
        f"{rule} at its rungs, steps {shown}.{cap}",
        "  A step is one report: a validation (usually an epoch) or a call of sweep.report.",
        "  No trial is pruned at a step that is known to end its fit.",
    ]
    if job.settings.sweep.others:
        lines.append("  Only a trial that others beat on every objective can be pruned.")
    if pruner.pauses:
        where = "it has a checkpoint" if pruner.pause is True else "that is safe and cheap"
        lines.append(f"  A trial that is behind is paused where {where}, and may go on later.")
    if not early and pruner.grace > 1:
        lines.append(
            f"  Warning: nothing can be pruned if a step is an epoch, as pruner.grace="
            f"{pruner.grace} is at or past the last one, {epochs}. {fix}"
        )
    elif not early:
        lines.append("  With one epoch, only a task that reports within it reaches a rung.")
    elif early != steps:
        lines.append("  A task that reports more than once an epoch meets later rungs too.")
    return "\n".join(lines)
