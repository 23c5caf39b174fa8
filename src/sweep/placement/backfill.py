"""Lets small trials fill the gaps that a larger one cannot use, without starving it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sweep.placement.model import Shape
from sweep.placement.room import Room, Seat

LOOKAHEAD = 4  # trials that may wait for room. Each further one is chosen on older results.


@dataclass(eq=False)
class Waiting:
    """A trial that has been chosen, and has no slot yet."""

    shape: Shape
    overtaken: float = 0  # by so many later trials

    def is_overdue(self, at_once: int) -> bool:
        """Say whether a round of trials has passed it, so that room is now kept for it."""
        return self.overtaken >= max(at_once - 1, 1)


def first_seat(
    room: Room, queue: Iterable[Waiting], at_once: int, find: Callable[[Waiting], Seat | None]
) -> tuple[Seat | None, list[Waiting]]:
    """Find the seat of the first trial that fits, and list those before it.

    `room` loses what is kept for the overdue ones among them.
    """
    passed: list[Waiting] = []
    for waiting in queue:
        if seat := find(waiting):
            return seat, passed
        if waiting.is_overdue(at_once):
            room.reserve(waiting.shape)
        passed.append(waiting)
    return None, passed
