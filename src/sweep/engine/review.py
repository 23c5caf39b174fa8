"""Reviews the results for what plain statistics, or the user's own budget, leave open."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from statistics import fmean

from sweep.config.job import Job
from sweep.config.settings.schema import ALL
from sweep.record import budget
from sweep.record.code_versions import CodeVersions
from sweep.record.events import Caveat, Reviewed
from sweep.record.state import SweepState
from sweep.study.statistics import can_be_told_apart, differences, scatter


def review(job: Job, state: SweepState, now: float) -> list[Reviewed]:
    """Give the record of the warnings that now hold, unless they are those of the last review."""
    found = {"grid_cut_short": _grid(job, state), "code_changed": _code(state)}
    if (best := state.best) and state.objective.repeats > 1:
        found["runner_up"] = _runner_up(job, state, best.point)
    warnings = [Caveat(kind=kind, text=text) for kind, texts in found.items() for text in texts]
    return [] if warnings == state.reviewed else [Reviewed(warnings, time=now)]


def _runner_up(job: Job, state: SweepState, best: int) -> Iterator[str]:
    winner = state.study.point(best)
    if state.objective.others:
        return
    own = winner.scores()
    others = (r for r in state.study.points() if r is not winner and r.feasible)
    rivals = {r.trial.number: scores for r in others if (scores := r.scores())}
    pooled, paired = scatter(own, rivals.values()), bool(job.settings.sweep.repeat_key)
    gaps = {number: fmean(differences(scores, own)) for number, scores in rivals.items()}
    close = (n for n in rivals if not can_be_told_apart(own, rivals[n], paired, pooled))
    if (number := min(close, key=gaps.__getitem__, default=None)) is not None:
        yield (
            f"The runner-up, trial {number}, cannot be told from the winner: over "
            f"{len(rivals[number])} of its repeats they differ by {abs(gaps[number]):.2g}, which "
            "is within the noise. A resume with more repeats may settle it."
        )


def _code(state: SweepState) -> Iterator[str]:
    """Say which trials ran which code, where scores of several versions are ranked together."""
    versions, ran = CodeVersions(state), defaultdict(list)
    for trial in state.trials if len(versions.changed) > 1 else ():
        if trial.score is not None:
            ran[versions.of(trial) or 1].append(trial.number)
    if not ran or list(ran) == [len(versions.changed)]:
        return
    later = (files for version, files in versions.changed.items() if version > min(ran))
    files = list(dict.fromkeys(name for each in later for name in each))
    named = ", ".join(files[:3]) + f" and {len(files) - 3} more" * (len(files) > 3)
    which = "; ".join(f"version {v}: {_spans(ran[v])}" for v in sorted(ran))
    yield (
        f"The code changed between runs ({named}), and finished trials keep their scores. The "
        f"trials of {which}. To score the new code alone, start a sweep in another folder."
    )


def _spans(numbers: list[int]) -> str:
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{r[0][1]}" + f" to {r[-1][1]}" * (len(r) > 1) for r in runs)


def _grid(job: Job, state: SweepState) -> Iterator[str]:
    options, size = job.settings.sweep, job.space.size or 0
    if job.settings.searcher.name != "grid":
        return
    left = (
        size
        - sum(job.space.offers(state.trials[point].params) for point in state.study.members)
        - len(state.warm)
    )
    if left <= 0:
        return
    needed, fixes = len(state.study.members) + len(state.warm) + left, dict[str, object]()
    if options.max_time is not None and state.time_used >= options.max_time:
        fixes["sweep.max_time"] = "null"
    if budget.out_of_patience(state):
        fixes["sweep.patience"] = "null"
    if len(state.study.members) >= options.trials or (fixes and options.trials == ALL):
        fixes["sweep.trials"] = needed
    if not fixes:
        return
    fix = " ".join(f"{job.setting_name(key)}={value}" for key, value in fixes.items())
    yield f"The grid was cut short, leaving out {left:,} of {size:,} points. Resume with {fix}"
