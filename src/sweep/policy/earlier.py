"""Reads an earlier sweep's results, and carries its points over into another space."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from sweep.config import tree
from sweep.config.job import Job
from sweep.policy.history import observe, warm_observation
from sweep.record import events as ev
from sweep.record.state import SweepState
from sweep.search.base import EarlierScores, Params
from sweep.search.tried import stream
from sweep.space import Space

_CANDIDATES = 20  # for leaders, of which some may coincide or be ruled out


def results(state: SweepState, means: bool, now: float) -> list[ev.WarmStarted]:
    """List a sweep's points, with those that it had pooled itself.

    Without `means`, a point with repeats stays on the scale of its first, as it is for a searcher.
    """
    objective = state.objective
    known = [ev.WarmStarted(warm.params, warm.status, warm.curve, time=now) for warm in state.warm]
    for point in state.study.points() if objective.decided else ():
        first = point.runs[0]
        seen = observe(state, first)
        mean = point.losses[0] if means and point.whole else None
        shift = 0.0 if mean is None or not seen.losses else mean - min(seen.losses)
        scores = (objective.loss(loss + shift) for loss in seen.losses)
        curve = list(zip(seen.steps, scores, strict=True))
        if first.finished or curve:
            status: Any = "pruned" if seen.status == "running" else seen.status
            known.append(ev.WarmStarted(first.params, status, curve, time=now))
    return known


def scores(state: SweepState, known: Sequence[ev.WarmStarted], space: Space) -> EarlierScores:
    """Give the results' final losses, by the keys that this space shares with theirs."""
    from sweep.search.evidence import final_losses, select  # with numpy

    shared = _shared_keys((each.params for each in known), space)
    seen = [warm_observation(state.objective, each) for each in known]
    seen = [each for each in seen if each.losses or each.status == "failed"]
    for each in seen:
        each.params = {key: value for key, value in each.params.items() if key in shared}
    seen = [each for each in seen if each.params and space.can_place(each.params)]
    seen = [seen[at] for at in select(seen)]
    losses = [None if math.isnan(loss) else loss for loss in final_losses(seen).tolist()]
    if all(loss is None for loss in losses):
        return []
    return [(each.params, loss) for each, loss in zip(seen, losses, strict=True)]


def leaders(state: SweepState, space: Space, seed: int) -> list[Params]:
    """Give the points of this space that are nearest to a sweep's best ones, the best first."""
    study, objective = state.study, state.objective
    ranked = [(point.place[0], point.losses[0], point.trial.params) for point in study.ranked()]
    if objective.others:
        front = [trial.params for trial in study.front()]
        best = [*front[:1], *front[-1:], *front[len(front) // 2 :][:1], *front]  # ends and middle
    else:
        # Whether the pooled points met the constraints is not known.
        for warm in state.warm if not any(c.metrics for c in objective.constraints) else ():
            if warm.status == "completed" and warm.curve:
                ranked.append((False, min(objective.loss(s) for _, s in warm.curve), warm.params))
        best = [params for *_, params in sorted(ranked, key=lambda row: row[:2])]
    best += [point.trial.params for point in study.nearest()]
    shared, config = _shared_keys(best, space), Job.from_dict(state.driver.job).config
    placed = [p for p in best if space.can_place({key: p[key] for key in p.keys() & shared})]
    rng = stream(seed, "leaders")
    points = (
        _nearest(params, config, space, [rng.random() for _ in space.dimensions])
        for params in placed[:_CANDIDATES]
    )
    return list(filter(space.allows, points))


def by_sweep(events: Iterable[ev.Event]) -> list[EarlierScores]:
    """Gather the prior that these events hold."""
    sweeps: dict[int, EarlierScores] = {}
    for event in events:
        if isinstance(event, ev.PriorAdded):
            sweeps.setdefault(event.sweep, []).append((event.params, event.loss))
    return list(sweeps.values())


def _shared_keys(points: Iterable[Params], space: Space) -> set[str]:
    """Name the keys that have a place in this space for some of their values."""
    return {key for each in points for key in each if space.can_place({key: each[key]})}


def _nearest(params: Params, config: tree.Tree, space: Space, units: list[float]) -> Params:
    """Bring a point into the space. A key that it lacks gets its config's value, or `units`."""
    given = {}
    for at, key in enumerate(space.dimensions):
        value = params.get(key, tree.lookup(config, key))
        if value is not tree.ABSENT and space.holds(key, value):
            given[key] = value
        elif value is not tree.ABSENT and space.can_place({key: value}):
            units[at] = min(max(space.to_unit({key: value})[at], 0.0), 1.0)
    return space.from_unit(units, given)
