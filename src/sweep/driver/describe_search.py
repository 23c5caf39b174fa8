"""Describes the search in words, for `plan` and the start of every run."""

from shutil import get_terminal_size

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.settings.schema import ALL
from sweep.policy.baseline import baseline_point
from sweep.policy.build import is_planned
from sweep.policy.earned_rungs import FEWEST_FINISHED, EarnedRungs
from sweep.policy.presumed_rungs import FIRST_PRESUMED, PresumedRungs
from sweep.policy.rungs import rungs
from sweep.record.objective import planned_objective
from sweep.study.names import listed_direction, pattern_name
from sweep.study.objective import Objective
from sweep.study.scores import kind_of_score
from sweep.text import count

_RUNGS_SHOWN = 6


def describe_search(job: Job, leaders: bool = False) -> str:
    """`leaders`: earlier sweeps give the first trials."""
    settings, objective = job.settings, planned_objective(job)
    options, searcher = settings.sweep, settings.searcher.name
    if is_planned(job) and searcher in ("gp", "hebo"):
        searcher = "the adaptive scheduler's model"
    goal = "no score, and so no winner" if options.unranked else _describe_goal(job, objective)
    lines = [f"Search: {goal}, by {searcher}, {_describe_budget(job)}"]
    dimensions = job.space.describe()
    width = max((len(key) for key, _ in dimensions), default=0)
    for key, domain in dimensions:
        row = f"  {key:<{width}}  {domain}"
        lines += (
            [row] if len(row) <= get_terminal_size().columns else [f"  {key}", f"      {domain}"]
        )
    lines += _describe_constraints(job) + _describe_repeats(job)
    if baseline_point(job) is not None and not (leaders and options.baseline == "auto"):
        lines.append("A new sweep first tries the config's own values, unpruned (sweep.baseline).")
    if options.unranked:
        return "\n".join(lines)
    if objective.from_return:
        pruned = "no run is cut short" if options.runs > 1 else "nothing is pruned"
        lines.append(f"No metric is set: the function's return value is the score, and {pruned}.")
        return "\n".join(lines)
    lines.append(_describe_score(objective))
    if objective.measured[1:]:
        lines.append(f"The values of {', '.join(objective.measured[1:])} are those of that step.")
    return "\n".join([*lines, _describe_pruning(job)])


def _describe_budget(job: Job) -> str:
    options, size, grid = job.settings.sweep, job.space.size, job.settings.searcher.name == "grid"
    amounts, ends = [], []
    if size is not None and size <= options.trials and (grid or options.trials < ALL):
        amounts.append(f"all {size} points of the space" if size > 1 else "the space's one point")
    elif options.trials < ALL:
        amounts.append(count(options.trials, "point" if options.runs > 1 else "trial"))
        if size is not None and grid:
            left = size - options.trials
            amounts[0] += f", which leaves out {left:,} of the grid's {size:,} points"
    if options.max_time is not None:
        amounts.append(f"{options.max_time:g} s")
    if options.target is not None:
        ends.append(f"a score reaches the target of {options.target:g}")
    if options.patience:
        ends.append(f"it has gone {count(options.patience, 'point')} with no gain")
    parts = (("in", amounts), ("until", ends))
    return ", or ".join(f"{word} {' or '.join(each)}" for word, each in parts if each)


def _describe_goal(job: Job, objective: Objective) -> str:
    options = job.settings.sweep

    def goal(name: str, direction: str) -> str:
        if objective.from_return and not objective.others:
            return f"the {objective.extreme} return value"
        if direction == "auto" and not objective.from_return:
            by_pattern = name == objective.metric and pattern_name(options.pattern or "")
            direction = listed_direction(name) or listed_direction(by_pattern or "") or "auto"
            if direction == "auto":
                return f"the best {name} (lowest or highest: your code says, or the sweep asks)"
        return f"the {'highest' if direction == 'max' else 'lowest'} {name}"

    goals = [goal(*each) for each in ((objective.metric, options.direction), *options.others)]
    return f"the front of {' and '.join(goals)}" if goals[1:] else goals[0]


def _describe_score(objective: Objective) -> str:
    if objective.score == "returned":
        return "A trial's score is what its task returns. Reports serve only to prune."
    if objective.score != "auto":
        rule = kind_of_score(objective.score).describe(objective)
        rule = rule if objective.decided else rule.replace(objective.extreme, "best")
        return f"The score is {rule}."
    return (
        f"A trial's score is the {objective.summary} {objective.metric} that it reports. With "
        "several fits, it is what the task returns, or else the mean over folds."
    )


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
    if pruner.name == "none" and tree.lookup(job.raw_settings, "pruner.name") == "auto":
        ask = f"{job.setting_name('pruner')}=asha"
        return f"Nothing is pruned, as the whole space is to be tried. To prune anyway: {ask}"
    if pruner.name == "none":
        return f"Nothing is pruned (pruner=none).{cap}"
    rule = f"ASHA keeps the best 1/{pruner.factor:g}"
    rule = "A model chooses who goes on" if is_planned(job) else rule
    if pruner.grace == "auto" and is_planned(job) and job.settings.sweep.max_time:
        lines = [
            f"{rule}, from as early as {FIRST_PRESUMED:.0%} of a trial's training.{cap}",
            "  A few trials that it would cut run to their end, to check that early scores hold.",
        ]
        return "\n".join(lines + _pruning_rules(job))
    if pruner.grace == "auto":
        ladder = PresumedRungs(pruner).earned if is_planned(job) else EarnedRungs(pruner).shares
        shares = ", ".join(f"{share:.0%}" for share in ladder[:_RUNGS_SHOWN])
        lines = [
            f"{rule} at its rungs: {shares} of a trial's training.{cap}",
            f"  A rung prunes only once {FEWEST_FINISHED} trials have finished, and only while it "
            "orders them as their ends do.",
        ]
        return "\n".join(lines + _pruning_rules(job))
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
    lines = [
        f"{rule} at its rungs, steps {shown}.{cap}",
        "  A step is one report: a validation (usually an epoch) or a call of sweep.report.",
        "  No trial is pruned at a step that is known to end its fit.",
        *_pruning_rules(job),
    ]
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


def _pruning_rules(job: Job) -> list[str]:
    pruner, lines = job.settings.pruner, []
    if job.settings.sweep.others:
        lines.append("  Only a trial that others beat on every objective can be pruned.")
    if pruner.pauses:
        where = "it has a checkpoint" if pruner.pause is True else "that is safe and cheap"
        lines.append(f"  A trial that is behind is paused where {where}, and may go on later.")
    return lines
