"""Says whether the search was still gaining when it ended."""

from typing import NamedTuple

from sweep.record.budget import out_of_patience, points_without_gain
from sweep.record.state import SweepState
from sweep.text import count, number, printable

FEWEST_POINTS = 3
_SLIGHT = 0.1  # of the distance from the best score to the edge of the best quarter


class Gain(NamedTuple):
    gaining: bool
    text: str


def recent_gain(state: SweepState) -> Gain | None:
    """Measure what the last third of the points has added to those before."""
    study, objective = state.study, state.objective
    ranked = list(study.ranked())
    cut_short = set(study.open_points()) - {point.number for point in ranked[:1]}
    points = [point for point in study.members if point not in cut_short]
    if len(points) < FEWEST_POINTS or not ranked:
        return None
    # Where the sweep has run out of patience, that is the user's own measure of a gain.
    if out_of_patience(state):
        return Gain(False, f"the last {count(points_without_gain(state), 'point')} brought no gain")
    late = set(points[-len(points) // 3 :])
    who = f"the last {len(late):,} of {len(points):,} points"
    if objective.others:
        front = study.front_points()
        known = {tuple(point.losses) for point in front if point.number not in late}
        new = len({tuple(point.losses) for point in front} - known)
        return Gain(new > 0, f"{who} added {count(new, 'trade-off')} to the front")
    before = next((point for point in ranked if point.number not in late), None)
    if before is None:
        return Gain(True, f"only {who} can win")
    best, earlier, quartile = (
        point.trial.score or 0.0 for point in (ranked[0], before, ranked[len(ranked) // 4])
    )
    if best == earlier:
        return Gain(False, f"{who} found no better score")
    gaining = abs(earlier - best) > _SLIGHT * abs(quartile - best)
    change = f"{'' if gaining else 'only '}from {number(earlier)} to {number(best)}"
    return Gain(gaining, f"{who} moved the best {printable(objective.metric)} {change}")
