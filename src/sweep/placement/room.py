"""Keeps count of what is left of each node, so that trials of several sizes can be packed."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sweep.placement.model import Gpu, Node, Plan, Shape, Slot
from sweep.placement.packing import UNIT, capacity, pack


class Seat(NamedTuple):
    """A slot of some size. Ray picks its GPUs, which are known once a trial has started there."""

    shape: Shape
    slot: Slot
    gpus: tuple[Gpu, ...] = ()


@dataclass
class _Left:
    """What is left of a node, in Ray's units. Less than nothing is owed to a waiting trial."""

    cpus: int
    memory: float
    gpus: list[int]
    places: dict[str, int] = field(default_factory=dict)  # in `gpus`, of those with a known id
    used: bool = False

    def shortfall(self, shape: Shape) -> tuple[int, int, float]:
        share, number = _share(shape)
        emptiest = sorted(self.gpus, reverse=True)[:number]
        return (
            sum(max(share - left, 0) for left in emptiest) + share * (number - len(emptiest)),
            max(shape.workers * _units(shape.cpus) - self.cpus, 0),
            max(shape.workers * shape.memory - self.memory, 0) if shape.memory else 0,
        )

    def take(self, shape: Shape, ids: list[str]) -> None:
        self.cpus -= shape.workers * _units(shape.cpus)
        self.memory -= shape.workers * shape.memory
        share, number = _share(shape)
        if ids:
            places = [self.places.setdefault(gpu, len(self.places)) for gpu in ids]
        else:  # as Ray does, the fullest GPUs that have the room; else the emptiest
            order = sorted(
                (left < share, abs(left - share), at) for at, left in enumerate(self.gpus)
            )
            places = [at for *_, at in order[:number]]
        for at in places:
            if at < len(self.gpus):
                self.gpus[at] -= share


class Room:
    def __init__(self, plan: Plan, seats: Iterable[Seat], aside: Collection[Gpu] = ()) -> None:
        """The GPUs that are set `aside` are not among those that the plan's nodes count."""
        self._nodes, self._isolation, self._aside = plan.nodes, plan.isolation, aside
        self._whole = plan.isolation in ("node", "spread")
        self._left = {
            node.id: _Left(_units(node.cpus), node.memory, [UNIT] * int(node.gpus))
            for node in plan.nodes
        }
        for seat in sorted(seats, key=lambda seat: not seat.gpus):
            self.take(seat)

    def take(self, seat: Seat) -> None:
        for node in self._left.keys() & seat.slot.nodes:
            self._left[node].used = True
            ids = [gpu[1] for gpu in seat.gpus if gpu[0] == node and gpu not in self._aside]
            if ids or not seat.gpus:
                self._left[node].take(seat.shape, ids)

    def find(self, shape: Shape, is_idle: Callable[[Slot], bool] = bool) -> Slot | None:
        """Pick a slot: one that no other work holds, else a busy one, else one that is to come."""
        live, future = self._slots(shape)

        def preference(slot: Slot) -> tuple[bool, int]:
            # Whole GPUs are packed, which leaves room for a large trial. Shared ones are spread.
            left = sum(max(gpu, 0) for node in slot.nodes for gpu in self._left[node].gpus)
            return not is_idle(slot), -left if self._isolation == "shared" else left

        return min(live, key=preference, default=None) or next(iter(future), None)

    def has(self, seat: Seat) -> bool:
        """Say whether this very seat, with its GPUs, could be taken."""
        if not self._left.keys() >= set(seat.slot.nodes) or set(seat.gpus) & set(self._aside):
            return False
        if self._whole:
            return not any(self._left[node].used for node in seat.slot.nodes)
        left = self._left[seat.slot.nodes[0]]
        places = [left.places[gpu] for _, gpu in seat.gpus if gpu in left.places]
        own = (left.gpus[at] for at in places if at < len(left.gpus))
        return (
            not any(left.shortfall(seat.shape)) and min(own, default=UNIT) >= _share(seat.shape)[0]
        )

    def reserve(self, shape: Shape) -> None:
        """Keep others from the live slot that is nearest to being free for this shape."""
        live = [node for node in self._nodes if node.live]
        if self._whole:
            live.sort(key=lambda node: self._left[node.id].used)
            slots = pack(live, shape, self._isolation)[0]
        else:
            able = [node for node in live if capacity(node, shape) >= shape.workers]
            able.sort(key=lambda node: self._left[node.id].shortfall(shape))
            slots = [Slot((node.id,)) for node in able]
        if slots:
            self.take(Seat(shape, slots[0]))

    def _slots(self, shape: Shape) -> tuple[list[Slot], list[Slot]]:
        if self._whole:
            unused = [node for node in self._nodes if not self._left[node.id].used]
            return pack(unused, shape, self._isolation)
        able: list[Node] = [n for n in self._nodes if not any(self._left[n.id].shortfall(shape))]
        return (
            [Slot((node.id,)) for node in able if node.live],
            [Slot((node.id,)) for node in able if not node.live],
        )


def _units(amount: float) -> int:
    return int(amount * UNIT + 1e-6)


def _share(shape: Shape) -> tuple[int, int]:
    """Give how much a trial takes of each of its GPUs, and their number."""
    return _units(min(shape.gpus, 1)), shape.workers * max(int(shape.gpus), bool(shape.gpus))
