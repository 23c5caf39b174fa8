"""What `plan`, and every run at its start, says about the search."""

from sweep.config.job import Job
from sweep.search.pruners import rungs

_RUNGS_SHOWN = 6


def describe_search(job: Job) -> str:
    options, size = job.settings.sweep, job.space.size
    goal = "lowest" if options.direction == "min" else "highest"
    budget = f"{options.trials} trials"
    if size is not None and size < options.trials:
        budget = f"all {size} points of the space" if size > 1 else "the space's one point"
    if options.max_time is not None:
        budget += f" or {options.max_time:g} s"
    target = options.metric or "return value"
    lines = [f"Search: the {goal} {target}, by {job.settings.searcher.name}, in {budget}"]
    dimensions = job.space.describe()
    width = max((len(key) for key, _ in dimensions), default=0)
    lines += [f"  {key:<{width}}  {domain}" for key, domain in dimensions]
    return "\n".join([*lines, _describe_pruning(job)])


def _describe_pruning(job: Job) -> str:
    pruner = job.settings.pruner
    if job.settings.sweep.metric is None:
        return "No metric is set: the function's return value is the score, and nothing is pruned."
    cap = f" Trials end at step {pruner.max_steps}." if pruner.max_steps else ""
    if pruner.name == "none":
        return f"Nothing is pruned (pruner=none).{cap}"
    steps = [str(step) for step in rungs(pruner, job.last_step_hint, _RUNGS_SHOWN + 1)]
    if not steps:
        last = min(filter(None, (pruner.max_steps, job.last_step_hint)))
        return (
            f"Warning: nothing can be pruned, as pruner.grace={pruner.grace} is at or past the "
            f"last step, {last}. Lower pruner.grace, or say pruner=none."
        )
    shown = ", ".join(steps[:_RUNGS_SHOWN] + ["and so on"] * (len(steps) > _RUNGS_SHOWN))
    return (
        f"ASHA keeps the best 1/{pruner.factor:g} at its rungs, steps {shown}.{cap}\n"
        "  A step is one report: a validation (usually an epoch) or a call of sweep.report."
    )
