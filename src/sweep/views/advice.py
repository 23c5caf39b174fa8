"""What a sweep's results suggest doing next. Each rule keeps quiet unless the data is clear."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import StatisticsError, correlation, median
from typing import NamedTuple

from sweep.record.budget import extension
from sweep.record.state import SweepState, Trial
from sweep.space import Dimension, Interval, Space
from sweep.text import clip, count, printable, status_text, value_text
from sweep.views import lines, ranges, usage
from sweep.views.gpu_use import room_to_share, sharing_override
from sweep.views.regions import Condition, find_region
from sweep.views.sampling import evenly

FEWEST_TRIALS = 8


class Advice(NamedTuple):
    title: str
    body: str
    override: str = ""  # for a new sweep
    resume: tuple[str, ...] = ()  # the overrides with which to continue this one


def advise(state: SweepState, space: Space, concurrency: object) -> list[Advice]:
    """List the advice that applies. `concurrency` is `sweep.concurrency` as it was written."""
    ranking = [trial for trial in state.study.ranking() if trial.finished]
    return [
        *_failures(state, space),
        *_bounds(state, ranking, space),
        *_early_ranks(state, ranking),
        *_idle_gpus(state, concurrency),
        *_roomy_gpus(state),
    ]


def _failures(state: SweepState, space: Space) -> Iterator[Advice]:
    """Tell of many failures, and of each kind of failure that keeps to one region."""
    finished = [trial for trial in state.trials if trial.finished]
    bad = [trial for trial in finished if trial.ended_badly]
    if len(bad) >= max(2, len(finished) / 5):
        ((cause, times),) = Counter(trial.cause or trial.status for trial in bad).most_common(1)
        yield Advice(
            f"{len(bad):,} of {len(finished):,} trials ended badly.",
            f"The most common cause, in {count(times, 'trial')}: {clip(printable(cause), 300)}",
        )
    winner = state.best and state.best.point
    for kind, _ in Counter(map(_failure_kind, bad)).most_common(3):
        marked = {trial.number for trial in bad if _failure_kind(trial) == kind}
        # A trial that failed in another way may not have got far enough to fail in this one.
        pool = [trial for trial in finished if trial.number in marked or not trial.ended_badly]
        conditions, inside = find_region(pool, marked, space)
        if not conditions:
            continue
        hits = sum(trial.number in marked for trial in inside)
        body = (
            f"There {hits:,} of {len(inside):,} trials did, against {len(marked) - hits:,} of "
            f"{len(pool) - len(inside):,} elsewhere."
        )
        narrower, (first, *others) = None, conditions
        if not others and hits >= 0.8 * len(inside) and not any(t.point == winner for t in inside):
            used = (trial.params[first.key] for trial in pool if first.key in trial.params)
            kept = [value for value in used if not first.holds(value)]
            narrower = first.removed_from(space.dimensions[first.key], kept)
        yield Advice(
            f"Trials {kind} where {' and '.join(map(str, conditions))}.",
            f"{body} To go on without that region:" if narrower else body,
            resume=_continuation(state, first.key, narrower) if narrower else (),
        )


def _failure_kind(trial: Trial) -> str:
    if trial.status != "failed":
        return status_text(trial.status)
    name, colon, _ = (trial.cause or "").partition(":")
    if name == "Out of memory":
        return "ran out of memory"
    return f"failed with {printable(name)}" if colon and name.isidentifier() else "failed"


def _continuation(state: SweepState, key: str, dimension: Dimension) -> tuple[str, ...]:
    """List the overrides that change a range, and leave a budget to search it with."""
    return ranges.override(key, dimension), *extension(state)


def _bounds(state: SweepState, ranking: list[Trial], space: Space) -> Iterator[Advice]:
    """Advise a wider range where the leaders lie at an edge, and scores improve toward it."""
    for key, dimension in space.dimensions.items():
        numeric = isinstance(dimension, Interval) or dimension.ordered
        if not numeric or (dimension.size or 3) < 3:
            continue
        users = [trial for trial in ranking if space.holds(key, trial.params.get(key))]
        if len(users) < FEWEST_TRIALS or users[0] is not ranking[0]:
            continue
        value = users[0].params[key]
        scale = ranges.without_prior(dimension)
        units = [scale.to_unit(trial.params[key]) for trial in users]
        upper = units[0] > 0.5
        bound = ranges.ends(dimension)[upper]
        distances = [1 - unit if upper else unit for unit in units]
        leaders = distances[: min(max(len(users) // 5, 3), 10)]
        near = value == bound or distances[0] <= max(0.05, 1 / len(users))
        trend = _rank_correlation(distances, _places(users)) or 0.0
        # Only a searcher that presses against it puts a winner on a continuous range's very end.
        enough = 1 if value == bound and dimension.size is None else 2
        clear = near and median(leaders) <= 1 / 3 and trend * math.sqrt(len(users) - 1) >= enough
        # Trials beyond the bound are from before the user narrowed the range.
        beyond = Condition(key, ">=" if upper else "<=", bound)
        tried = (trial.params.get(key) for trial in state.trials)
        if not clear or any(beyond.holds(each) and each != bound for each in tried):
            continue
        if wider := ranges.widened(key, dimension, upper):
            yield Advice(
                f"The best {printable(key)} lies at its {'upper' if upper else 'lower'} bound.",
                f"The winner has {value_text(value)}, the bound is {value_text(bound)}, and scores "
                "improve toward it. If values beyond it make sense, widen the range:",
                resume=_continuation(state, key, wider),
            )


def _places(ranking: list[Trial]) -> list[float]:
    """Give each score's distance from the best."""
    return [abs((trial.score or 0.0) - (ranking[0].score or 0.0)) for trial in ranking]


def _early_ranks(state: SweepState, ranking: list[Trial]) -> Iterator[Advice]:
    """Advise a later first rung where ranks there say little, and a leader was behind.

    Survivors of pruning are alike, so a weak correlation among them proves nothing by itself.
    """
    if (grace := state.driver.pruner["grace"]) == "auto":  # its rungs check that themselves
        return
    complete = [
        trial
        for trial in ranking
        if trial.status == "completed"
        and lines.last_step(trial) > grace
        and _loss_at(state, trial, grace) is not None
    ]
    if len(complete) < FEWEST_TRIALS:
        return
    everyone = sorted(x for t in ranking if (x := _loss_at(state, t, grace)) is not None)
    if all((_loss_at(state, t, grace) or 0.0) <= median(everyone) for t in complete[:3]):
        return
    complete = evenly(complete, 500)

    def agreement(step: int) -> float | None:
        pairs = zip((_loss_at(state, t, step) for t in complete), _places(complete), strict=True)
        known = [(early, late) for early, late in pairs if early is not None]
        return _rank_correlation([early for early, _ in known], [late for _, late in known])

    first = agreement(grace)
    if first is None or first >= 0.3:
        return
    later = evenly([r.step for r in complete[0].reports[:-1] if r.step > grace], 30)
    enough = next((step for step in later if (agreement(step) or 0.0) >= 0.7), None)
    risk = "may have stopped" if state.driver.pruner["name"] != "none" else "would stop"
    fix = f"From step {enough} on ranks agree well:" if enough else "No earlier step does well:"
    yield Advice(
        "Early ranks do not predict late ones.",
        f"Among {len(complete):,} trials that ran to the end, ranks at step {grace} and final "
        f"ranks have a correlation of {first:.2f}, so pruning {risk} good trials. {fix}",
        f"pruner.grace={enough}" if enough else "pruner=none",
    )


def _loss_at(state: SweepState, trial: Trial, step: int) -> float | None:
    """Give the loss of the first report at or past the step, as ASHA judges."""
    index = bisect_left(trial.reports, step, key=lambda report: report.step)
    if index == len(trial.reports):
        return None
    value = state.objective.value(trial.reports[index])
    return None if value is None else state.objective.loss(value)


def _rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Give Spearman's correlation, or None if a side is constant. scipy's is slow to import."""

    def ranks(values: Sequence[float]) -> list[int]:
        ordered = sorted(values)
        return [bisect_left(ordered, x) + bisect_right(ordered, x) for x in values]

    try:
        return correlation(ranks(first), ranks(second))
    except StatisticsError:
        return None


def _idle_gpus(state: SweepState, concurrency: object) -> Iterator[Advice]:
    """Split idle GPU time in three: out of the plan's reach, at the end, and between trials."""
    attempts = [attempt for trial in state.trials for attempt in trial.attempts]
    run_ends = [*usage.earlier_run_ends(state), state.time_used]
    spans = usage.spans(state, run_ends)
    offered = usage.offered_seconds(spans, gpus=True)
    if not attempts or not offered:
        return
    if not usage.uses_gpus(state):
        yield Advice("GPUs sat idle.", "The trials asked for none of them.", "resources.gpus=auto")
        return
    idle = 1 - usage.held_seconds(attempts, 0, state.time_used, gpus=True) / offered
    if idle < 0.2:
        return
    each = max(len(usage.devices(attempt)) for attempt in attempts)

    def reachable(since: float, until: float) -> float:
        return sum(
            max(min(s.end, until) - max(s.start, since), 0)
            * min(s.gpus, s.cluster.concurrency * each)
            for s in spans
        )

    unreachable = 1 - reachable(0, state.time_used) / offered
    tail = 0.0
    for end in _budget_ends(state, run_ends):
        since = max((a.since for a in attempts if a.since <= end), default=end)
        busy = usage.held_seconds(attempts, since, end, gpus=True)
        tail += (reachable(since, end) - busy) / offered
    limit, override = _what_limits(spans[-1], each, state, concurrency)
    parts = [
        (unreachable, limit),
        (tail, "at the end, while the last trials ran and none was left to start"),
        (
            idle - unreachable - tail,
            "between trials: starting processes, or waiting for the searcher or for resources",
        ),
    ]
    told = [f"{share:.0%} {why}" for share, why in sorted(parts, reverse=True) if share >= 0.05]
    yield Advice(
        f"GPUs sat idle for {idle:.0%} of the time.",
        f"{'; '.join(told)}.",
        override if unreachable >= 0.05 else "",
    )


def _roomy_gpus(state: SweepState) -> Iterator[Advice]:
    if each := room_to_share(state):
        yield Advice(
            f"{each} trials would fit on each GPU.",
            "Going by NVML's utilisation and the largest trial's memory. They would share the "
            "node's CPUs too.",
            sharing_override(each),
        )


def _budget_ends(state: SweepState, run_ends: list[float]) -> Iterator[float]:
    """List the ends of the drivers that had started every trial of their budget."""
    for driver, end in zip(state.drivers, run_ends, strict=True):
        started = sum(bool(t.attempts) and t.attempts[0].since <= end for t in state.trials)
        if started >= driver.trials or (end == state.time_used and state.state == "finished"):
            yield end


def _what_limits(
    span: usage.Span, each: int, state: SweepState, concurrency: object
) -> tuple[str, str]:
    at_once, isolation = span.cluster.concurrency, state.driver.isolation
    fact = (
        f"because {count(at_once, 'trial')} at once with {count(each, 'GPU')} each "
        f"cannot fill {span.gpus:g} GPUs"
    )
    if concurrency == at_once:
        return f"{fact}, and sweep.concurrency allows no more", "sweep.concurrency=auto"
    if state.driver.trials == at_once:
        return f"{fact}, and the sweep has no more trials", ""
    if isolation in ("node", "spread"):
        fix = "isolation=gpu" if isolation == "node" else ""
        return f"{fact}, and isolation={isolation} keeps other trials off a node", fix
    return f"{fact}, and the CPUs, memory or GPUs left on a node do not fit another trial", ""
