"""What is left of a sweep's budget of points, its target and its patience."""

import math
from collections.abc import Iterator
from itertools import islice, takewhile

from sweep.record.state import SweepState, Trial
from sweep.study.point import Point


def points_left(state: SweepState) -> int:
    """Count the new points that the sweep may yet start."""
    if _on_target(state) or out_of_patience(state):
        return 0
    return max(state.driver.trials - len(state.study.members), 0)


def target_reached(state: SweepState) -> bool:
    """Say whether the winner meets `sweep.target` and has nothing more to run."""
    winner = _on_target(state)
    return winner is not None and any(state.study.closed([winner]))


def out_of_patience(state: SweepState) -> bool:
    patience = state.driver.patience
    return patience is not None and points_without_gain(state, patience) >= patience


def points_without_gain(state: SweepState, most: int | None = None) -> int:
    """Count the points that have ended or paused since the last gain, up to `most`.

    A gain is a better score, a new point on the front, or, while no point can win, a nearer miss.
    """
    study, firsts = state.study, dict[tuple[float | None, ...], tuple[float, int]]()
    for point in _leaders(state):
        reached, losses = (_scored_at(state, point), point.number), tuple(point.losses)
        firsts[losses] = min(reached, firsts.get(losses, reached))  # a tie is no gain
    gained, leader = max(firsts.values(), default=(-math.inf, None))
    since = takewhile(lambda number: state.rested[number] > gained, reversed(state.rested))
    idle = (
        number
        for number in since
        if number != leader
        and not study.missing_repeats(number)
        and all(run.finished or run.status == "paused" for run in study.point(number).runs)
    )
    return len(list(islice(idle, most)))


def extension(state: SweepState) -> list[str]:
    """List the overrides with which a resume searches about half as long again."""
    driver, started = state.driver, len(state.study.members)
    more, overrides = max(started // 2, 10), []
    if driver.trials < started + more:
        overrides.append(f"sweep.trials={started + more}")
    if driver.max_time and driver.max_time < 1.5 * state.time_used:
        overrides.append(f"sweep.max_time={math.ceil(1.5 * state.time_used / 60)}m")
    if target_reached(state):
        overrides += ["sweep.target=null", f"sweep.trials={started + more}"]
    if driver.patience and (idle := points_without_gain(state)):
        overrides.append(f"sweep.patience={idle + driver.patience}")
    return list(dict.fromkeys(overrides))


def _on_target(state: SweepState) -> Point[Trial] | None:
    """Give the leading point if its score so far meets the target."""
    target, study = state.driver.target, state.study
    if target is None or (leader := next(study.ranked(), None)) is None or leader.trial.behind:
        return None
    # Only a trial that completes shows how scores are to be read.
    trusted = state.completed or not leader.trial.finished
    return leader if trusted and (leader.losses[0] or 0.0) <= state.objective.loss(target) else None


def _leaders(state: SweepState) -> Iterator[Point[Trial]]:
    study = state.study
    if front := study.front_points():
        return iter(front)
    if best := next(study.ranked(), None):
        return takewhile(lambda point: point.place[:2] == best.place[:2], study.ranked())
    return islice(study.nearest(), 1)


def _scored_at(state: SweepState, point: Point[Trial]) -> float:
    """Give the time at which a point's score was known."""
    report = point.trial.best_report
    if report and state.objective.repeats == 1 and point.trial.rule == "best":
        return report.time
    return state.rested.get(point.number, state.updated)
