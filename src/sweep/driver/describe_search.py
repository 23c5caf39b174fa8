"""Describes the search in words, for `plan` and the start of every run."""

from sweep.config.settings import Settings
from sweep.objective import Objective
from sweep.schedule.rungs import rungs
from sweep.space import Space

_RUNGS_SHOWN = 6


def describe_search(settings: Settings, space: Space, last_step: int | None) -> str:
    options, size = settings.sweep, space.size
    budget = f"{options.trials} trials"
    if size is not None and size < options.trials:
        budget = f"all {size} points of the space" if size > 1 else "the space's one point"
    if options.max_time is not None:
        budget += f" or {options.max_time:g} s"
    lines = [
        f"Search: {Objective.of(options).describe()}, by {settings.searcher.name}, in {budget}"
    ]
    dimensions = space.describe()
    width = max((len(key) for key, _ in dimensions), default=0)
    lines += [f"  {key:<{width}}  {domain}" for key, domain in dimensions]
    return "\n".join([*lines, _describe_pruning(settings, last_step)])


def _describe_pruning(settings: Settings, last_step: int | None) -> str:
    pruner = settings.pruner
    if settings.sweep.metric is None:
        return "No metric is set: the function's return value is the score, and nothing is pruned."
    cap = f" Trials end at step {pruner.max_steps}." if pruner.max_steps else ""
    if pruner.name == "none":
        return f"Nothing is pruned (pruner=none).{cap}"
    steps = [str(step) for step in rungs(pruner, last_step, _RUNGS_SHOWN + 1)]
    if not steps:
        last = min(filter(None, (pruner.max_steps, last_step)))
        return (
            f"Warning: nothing can be pruned, as pruner.grace={pruner.grace} is at or past the "
            f"last step, {last}. Lower pruner.grace, or say pruner=none."
        )
    shown = ", ".join(steps[:_RUNGS_SHOWN] + ["and so on"] * (len(steps) > _RUNGS_SHOWN))
    return (
        f"ASHA keeps the best 1/{pruner.factor:g} at its rungs, steps {shown}.{cap}\n"
        "  A step is one report: a validation (usually an epoch) or a call of sweep.report."
    )
