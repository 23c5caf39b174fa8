"""What the adaptive scheduler asks of its planner, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sweep.search.base import Changes, Params

Limits = dict[int, float]  # by a rung's step: the worst loss with which a trial goes on from there


@dataclass(frozen=True)
class Question:
    """Trials are named by their place in the history."""

    changes: Changes
    paused: list[int]
    rungs: Sequence[float]  # steps, or below 1, shares of a trial's training
    length: float  # the steps of a trial that does not say how many it takes
    restart: float  # seconds
    time_left: float | None
    share_left: float  # of the budget, in trials or in time
    partial_wins: bool  # a trial that was cut short can win with its best report
    rounds: int = 1  # of training, one after another, that a point needs for all its repeats


@dataclass(frozen=True)
class Plan:
    point: Params | None  # the best to start; None: the space is used up
    random_point: Params | None = None  # a random one, for the hedge
    order: list[int] = field(default_factory=list)  # the paused trials, the most promising first
    worthy: int = 0  # how many of those promise more than a new point
    limits: dict[int, Limits] = field(default_factory=dict)
    point_limits: Limits = field(default_factory=dict)
    random_limits: Limits = field(default_factory=dict)
    hedge: float | None = None  # the share of time for each hedge; None: there is no model yet
    too_late: bool = False  # for a new trial to reach a score
    seconds_left: dict[int, float] = field(default_factory=dict)  # that each trial needs to finish
