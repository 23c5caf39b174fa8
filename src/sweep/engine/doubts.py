"""Reviews a sweep's results for reasons to doubt its winner."""

import math
import shlex
from collections.abc import Iterator
from statistics import fmean

from sweep.config.job import Job
from sweep.engine.completion import is_short
from sweep.names import is_batch_size, is_length, likely_direction
from sweep.objective import Objective, by_fit, fitted_several_times
from sweep.objective.repeats import can_be_told_apart, differences, scatter
from sweep.record.events import Doubt, Returned, Reviewed
from sweep.record.state import SweepState, Trial

FEWEST_FOR_A_LONE_FINISHER = 10


def review(job: Job, state: SweepState, now: float) -> list[Reviewed]:
    """Give the record of the doubts that now hold, unless they are those of the last review."""
    found = {"grid_cut_short": _grid(job, state)}
    if best := state.best:
        completed = [trial for trial in state.trials if trial.status == "completed"]
        best = state.trials[best.number]
        pruned = sum(map(_was_pruned, state.trials))
        found |= {
            "direction": _direction(job, state, best),
            "score": _score(job, state, best, completed),
            "unequal_lengths": _lengths(job, state, completed) if pruned else iter(()),
            "early_exit": _early_exit(state, best),
            "early_ranks": _lone_finisher(job, state, completed, pruned),
            "runner_up": _runner_up(job, state, best),
            "repeats_alike": _alike(job, state, best),
            "objective_order": _cost_first(job, state, best),
        }
    doubts = [Doubt(kind=kind, text=text) for kind, texts in found.items() for text in texts]
    return [] if doubts == state.reviewed else [Reviewed(doubts, time=now)]


def spelt(job: Job, key: str) -> str:
    """Write a setting's key as this sweep's user types it."""
    return key if job.native else f"hydra.sweeper.{key.removeprefix('sweep.')}"


def direction_is_unchecked(job: Job) -> bool:
    return job.rules > 1 and "sweep.direction" in job.defaulted


def direction_refusal(job: Job, evidence: str) -> str:
    resume = shlex.join(["python", "-m", "sweep", "resume", job.dir])
    return (
        f"{evidence}, but no direction was given, and the default is min. Nothing has been "
        "scored. Say which you mean:\n"
        f"  {resume} {spelt(job, 'sweep.direction')}=max\n"
        f"  {resume} {spelt(job, 'sweep.direction')}=min"
    )


def direction_doubt(job: Job, evidence: str) -> str:
    return (
        f"{evidence}, but no direction was given, so the lowest score wins. If higher is better, "
        f"start a new sweep with {spelt(job, 'sweep.direction')}=max. If not, say "
        f"{spelt(job, 'sweep.direction')}=min."
    )


def direction_by_name(job: Job, name: str, subject: str = "") -> Iterator[str]:
    if direction_is_unchecked(job) and likely_direction(name) == "max":
        yield direction_doubt(job, f"{subject or name} sounds like a metric to maximise")


def _direction(job: Job, state: SweepState, best: Trial) -> Iterator[str]:
    if any(doubt["kind"] == "direction" for doubt in state.warned):
        return
    if job.settings.sweep.metric is not None:
        yield from direction_by_name(job, state.objective.metric)
    elif best.returned and (name := best.returned.source):
        yield from direction_by_name(job, name, f"The returned score comes from {name}, which")


def _score(job: Job, state: SweepState, best: Trial, completed: list[Trial]) -> Iterator[str]:
    objective, returned, setting = state.objective, best.returned, spelt(job, "sweep.score")
    metric, values = objective.metric, [value for _, value in objective.curve(best.reports)]
    if returned and returned.alone:
        same = len(completed) > 1 and all(trial.score == best.score for trial in completed)
        if same and returned.value.is_integer() and not returned.named:
            yield (
                f"Every trial returned {returned.value:g}, as an exit code would, so the winner is "
                f"merely the first. Return the score, or report it and name it in "
                f"{spelt(job, 'sweep.metric')}."
            )
            return
    if state.driver.score != "auto":
        return
    if objective.score == "returned":
        is_metric = not returned or returned.named or returned.alone or returned.source == metric
        if returned and not is_metric and not min(values) <= returned.value <= max(values):
            yield (
                f"The winner returned {returned.value:.5g}, which lies outside all the values of "
                f"{metric} that it reported. If that is another quantity, start a new sweep with "
                f"{setting}=best."
            )
    elif any(fitted_several_times(t.reports) for t in (best, *completed)):
        if (returned and returned.alone) or _wins_on_average(state, best, completed):
            return
        constant = " A number that every trial returns is no score." if returned else ""
        yield (
            f"The task fits several times, and the score is the best single {metric} of any fit. "
            f"If those are folds or seeds, the luckiest one wins: return their mean.{constant} If "
            f"they are stages, say {setting}=best in the next sweep."
        )
    elif returned and not returned.alone and _is_unexplained(objective, best, returned):
        others = {trial.returned.value for trial in completed if trial.returned}
        if returned.named or len(others) > 1 or not returned.value.is_integer():
            yield (
                f"The winner returned {returned.value:.5g}, but is scored by its best report, "
                f"{best.score:.5g}. To choose by what the task returns, such as a mean over folds, "
                f"start a new sweep with {setting}=returned."
            )


def _is_unexplained(objective: Objective, trial: Trial, returned: Returned) -> bool:
    """Say whether a returned value looks like a summary of the reports, as of unseen folds."""
    values = [value for _, value in objective.curve(trial.reports)]
    if returned.source not in (None, objective.metric) or any(
        math.isclose(returned.value, value, rel_tol=1e-6)
        for value in (trial.score or 0, values[-1])
    ):
        return False
    # Where the values do not just improve, a margin for their spread may have been added.
    margin = 0 if values == sorted(values, key=objective.loss)[::-1] else max(values) - min(values)
    return returned.named or min(values) - margin <= returned.value <= max(values) + margin


def _wins_on_average(state: SweepState, best: Trial, completed: list[Trial]) -> bool:
    """Say whether the winner also has the best mean of its fits' best values."""
    objective = state.objective

    def mean_loss(trial: Trial) -> float:
        return fmean(
            min(map(objective.loss, fit)) for fit in by_fit(trial.reports, objective.metric)
        )

    means = {trial.number: mean_loss(trial) for trial in completed if trial.score is not None}
    return best.number in means and means[best.number] == min(means.values())


def _lengths(job: Job, state: SweepState, completed: list[Trial]) -> Iterator[str]:
    """Doubt pruning by step where trials may have been planned to run for unequal times."""
    pruned = [trial for trial in state.trials if _was_pruned(trial)]
    if all(trial.reports[-1].progress is not None for trial in pruned):
        return
    ends = [(trial, trial.reports[-1]) for trial in completed if trial.reports]
    # One that had stopped improving may have ended itself early, which is fair.
    lengths = {end.step for trial, end in ends if state.objective.best_report(trial.reports) is end}
    lengths.add(max(state.longest, *(trial.reports[-1].step for trial in pruned)))

    def sets_length(key: str) -> bool:
        values = {repr(trial.params.get(key)) for trial, _ in ends}
        if values == {repr(trial.params.get(key)) for trial in state.trials} and len(values) == 1:
            return False
        if len(values) > 1 and len({end.step for _, end in ends}) == 1:
            return False
        counted = [trial.params.get(key) == end.step > 1 for trial, end in ends]
        # A task that reports every so many batches, and not once an epoch.
        by_batches = is_batch_size(key) and len(values) == 1 and state.longest != job.last_step_hint
        return is_length(key) or by_batches or (bool(counted) and all(counted))

    if key := next(filter(sets_length, job.space.dimensions), None):
        seen = f"{key} is swept, and may set a trial's number of steps"
    elif len(lengths) > 1:
        seen = f"Trials ran for unequal lengths, from {min(lengths)} to {max(lengths)} steps"
    else:
        return
    yield (
        f"{seen}. They were pruned against each other step by step, which favours short "
        "schedules. Say how far each has come, sweep.report(metrics, progress=(epoch + 1) / "
        f"epochs), or use {spelt(job, 'pruner')}=none."
    )


def _early_exit(state: SweepState, best: Trial) -> Iterator[str]:
    if best.status == "completed" and best.cause and is_short(best, state.longest):
        yield (
            f"The winner called os._exit(0) after step {best.reports[-1].step}, and another trial "
            f"ran for {state.longest}. See in its log whether it had finished."
        )


def _lone_finisher(
    job: Job, state: SweepState, completed: list[Trial], pruned: int
) -> Iterator[str]:
    ended = sum(trial.finished for trial in state.trials)
    if len(completed) == 1 and 2 * pruned >= ended >= FEWEST_FOR_A_LONE_FINISHER:
        later = max(len(completed[0].reports) // 2, job.settings.pruner.grace + 1)
        yield (
            f"Pruning let only one of {ended} trials finish, so nothing has confirmed that "
            "early ranks predict late ones. If a slow start can end better, as with a warm-up, "
            f"prune later in a new sweep: {spelt(job, 'pruner.grace')}={later}"
        )


def _was_pruned(trial: Trial) -> bool:
    return trial.status == "pruned" and bool(trial.reports) and not trial.stopped


def _runner_up(job: Job, state: SweepState, best: Trial) -> Iterator[str]:
    objective, winner = state.objective, state.result(best.point)
    if objective.repeats == 1 or objective.others:
        return
    own = winner.scores(objective)
    others = (r for r in state.results() if r is not winner and r.feasible)
    rivals = {r.trial.number: scores for r in others if (scores := r.scores(objective))}
    pooled, paired = scatter(own, rivals.values()), bool(job.settings.sweep.repeat_key)
    gaps = {number: fmean(differences(scores, own)) for number, scores in rivals.items()}
    close = (n for n in rivals if not can_be_told_apart(own, rivals[n], paired, pooled))
    if (number := min(close, key=gaps.__getitem__, default=None)) is not None:
        yield (
            f"The runner-up, trial {number}, cannot be told from the winner: over "
            f"{len(rivals[number])} of its repeats they differ by {abs(gaps[number]):.2g}, which "
            "is within the noise. A resume with more repeats may settle it."
        )


def _alike(job: Job, state: SweepState, best: Trial) -> Iterator[str]:
    result = state.result(best.point)
    if len(result.by_repeat) > 1 and all(
        not each.error for each in state.results() if len(each.by_repeat) > 1
    ):
        key, setting = job.settings.sweep.repeat_key, spelt(job, "sweep.repeat_key")
        yield (
            f"All repeats of a point gave the same score, so {key or 'the seed'} may have no "
            f"effect on the task. Name the key that it does read in {setting}, in a new sweep."
        )


def _cost_first(job: Job, state: SweepState, best: Trial) -> Iterator[str]:
    objective = state.objective
    varies = len({value for _, value in objective.curve(best.reports)}) > 1
    quality = [name for name in objective.metrics[1:] if likely_direction(name)]
    if varies and quality and not likely_direction(objective.metric) and objective.score != "last":
        yield (
            f"Each trial is taken at the step of its best {objective.metric}, where {quality[0]} "
            f"may be poor. In a new sweep, list that first in {spelt(job, 'sweep.metric')}."
        )


def _grid(job: Job, state: SweepState) -> Iterator[str]:
    options, size = job.settings.sweep, job.space.size or 0
    if job.settings.searcher.name != "grid":
        return
    left = (
        size
        - sum(job.space.offers(state.trials[point].params) for point in state.points)
        - len(state.warm)
    )
    if left <= 0:
        return
    if len(state.points) >= options.trials:
        fix = f"{spelt(job, 'sweep.trials')}={len(state.points) + len(state.warm) + left}"
    elif options.max_time is not None and state.time_used >= options.max_time:
        fix = f"{spelt(job, 'sweep.max_time')}=null"
    else:
        return
    yield f"The grid was cut short, leaving out {left:,} of {size:,} points. Resume with {fix}"
