"""The searcher's interface: what it is shown, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Params = dict[str, Any]


@dataclass(slots=True)
class Observation:
    """One trial so far. Losses are finite, and lower is better whatever the sweep's direction."""

    params: Params
    status: Literal["running", "completed", "pruned", "failed"] = "running"
    steps: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    seconds: float | None = None  # spent on these steps; None where time is not the budget
    length: float | None = None  # the steps that it plans to take, where the task says so
    others: list[float | None] = field(default_factory=list)  # losses of the further objectives
    excesses: list[float | None] = field(default_factory=list)  # by constraint; above 0: broken


# A related sweep's points, with their final losses on a scale of its own. None: it failed.
EarlierScores = list[tuple[Params, float | None]]
Changes = dict[int, Observation]  # by position in a history


def apply_changes(history: list[Observation], changes: Changes) -> None:
    for position, observation in sorted(changes.items()):
        history[position : position + 1] = [observation]


class Searcher(Protocol):
    def suggest(self, history: Sequence[Observation]) -> Params | None:
        """Give the next point, or None when the space is used up.

        The answer depends on the seed and the history alone, which is why a resumed sweep
        goes on as an unbroken one would have.
        """
