"""Follows the cluster, and says which slot to ask for next."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from sweep.engine.engine import Engine
from sweep.errors import SweepError, UsageError
from sweep.placement.backfill import LOOKAHEAD, Waiting, first_seat
from sweep.placement.model import Node, Shape, Slot
from sweep.placement.room import Room, Seat
from sweep.text import count

ANYWHERE = Slot(())
_SAY_AFTER = 5.0  # longer than Ray takes to reserve what is free


class ClusterView(Protocol):
    """What the engine needs to know of a cluster."""

    embedded: bool

    def nodes(self) -> list[Node]:
        """List the live nodes, then those that an autoscaler could add."""

    def free(self) -> dict[str, dict[str, float]]:
        """Give the unreserved resources of each node, by its id."""

    def end_tree(self, node: str, mark: int) -> Callable[[], bool]:
        """Start to end a process tree on a node. Gives a test of whether it is known to be gone."""


class Slots:
    """In its methods, `busy` are the seats that have a trial, and `vacant` the other ones."""

    def __init__(self, cluster: ClusterView, engine: Engine) -> None:
        self._cluster, self._engine, self._planning = cluster, engine, engine.planning
        # Whether slots may differ in size, so that Ray cannot be left to place them.
        self.mixed = self._planning.follows_points or engine.plan.isolation == "shared"
        self._nodes = cluster.nodes()
        self._live = {node.id for node in self._nodes if node.live}
        self._free = cluster.free()
        self._waiting_since: float | None = None
        self._said = False

    def refresh(self) -> None:
        """Look at the cluster again."""
        self._free = self._cluster.free()
        if (nodes := self._cluster.nodes()) != self._nodes:
            self._nodes, self._live = nodes, {node.id for node in nodes if node.live}
            self._planning.set_nodes(nodes)
            if self._cluster.embedded and not self._planning.capacity:
                raise SweepError("The embedded Ray died. logs/ray.log may say why.")

    def is_live(self, *nodes: str) -> bool:
        return self._live.issuperset(nodes)

    def exists(self, slot: Slot) -> bool:
        nodes = {node.id for node in self._engine.plan.nodes}
        return self._planning.capacity > 0 and nodes.issuperset(slot.nodes)

    def next(
        self, busy: Sequence[Seat], vacant: Sequence[Seat], left: Seat | None
    ) -> tuple[Seat, list[Waiting]] | None:
        """Pick the seat to ask for, with the trials that it overtakes. One just `left` is warm."""
        engine, plan, follows = self._engine, self._engine.plan, self._planning.follows_points
        if not (self.mixed or engine.backlog.queue or plan.isolation in ("node", "spread")):
            return Seat(plan.shape, ANYWHERE), []
        while True:
            room = Room(plan, [*busy, *vacant], self._planning.aside)
            seat, passed = self._for_chosen_work(room, vacant, left)
            if seat:
                return seat, passed
            if len(self._unseated(vacant)) >= LOOKAHEAD:
                return None
            gap = follows and any(map(room.find, self._planning.shapes))
            if not (gap and engine.choose()):
                break
        # A slot for a point that is yet to come. If its size depends on that, it is a guess.
        shape = left.shape if left and follows else plan.shape
        chosen = Counter(each.shape for each in engine.backlog.queue)
        spare = (Counter(seat.shape for seat in vacant) - chosen).total()
        if engine.stalled or spare >= engine.demand or (follows and spare > 0 and not left):
            return None
        seat = self._find(room, shape, left)
        return (seat, passed) if seat else None

    def has_use_for(self, seat: Seat, vacant: Sequence[Seat], ready: bool) -> bool:
        """Say whether one of the vacant seats may yet get a trial."""
        engine = self._engine
        chosen = sum(each.shape == seat.shape for each in engine.backlog.queue)
        alike = sum(each.shape == seat.shape for each in vacant)
        suits = seat.shape == engine.plan.shape or (ready and self._planning.follows_points)
        more = suits and not engine.stalled and len(self._unseated(vacant)) < LOOKAHEAD
        return alike <= chosen + (engine.demand if more else 0)

    def has_better(self, seat: Seat, seats: Sequence[Seat]) -> bool:
        """Say whether a seat that is long in coming could be had elsewhere at once."""
        plan = self._engine.plan
        room = Room(plan, seats, self._planning.aside)
        for each in self._engine.backlog.queue:
            if each.shape != seat.shape and each.is_overdue(plan.concurrency):
                room.reserve(each.shape)
        other = self._find(room, seat.shape, None)
        return bool(other and other.slot != seat.slot and self._is_idle(seat.shape, other.slot))

    def note_progress(self, waiting: bool, now: float) -> None:
        """Tell the user what the sweep waits for while it holds no slot, and in the end give up."""
        if not waiting:
            self._waiting_since, self._said = None, False
            return
        if self._waiting_since is None:
            self._waiting_since = now
        waited, limit = now - self._waiting_since, self._engine.settings.cluster.wait
        if waited > _SAY_AFTER and not self._said:
            self._said = True
            self._engine.observer.notice(
                f"Waiting for {self._awaited()}, for up to {limit:g} s (cluster.wait)."
            )
        if waited > max(limit, _SAY_AFTER):
            raise UsageError(
                f"Waited {limit:g} s for {self._awaited()}, in vain.\nWait longer:  cluster.wait=2h"
            )

    def _for_chosen_work(
        self, room: Room, vacant: Sequence[Seat], left: Seat | None
    ) -> tuple[Seat | None, list[Waiting]]:
        # Work that waits for a node to start has a seat, and has room kept in case none comes.
        unseated = self._unseated(vacant)
        unplaced = self._unseated([seat for seat in vacant if self.is_live(*seat.slot.nodes)])

        def find(waiting: Waiting) -> Seat | None:
            return self._find(room, waiting.shape, left) if waiting in unseated else None

        return first_seat(room, unplaced, self._engine.plan.concurrency, find)

    def _unseated(self, vacant: Sequence[Seat]) -> list[Waiting]:
        """List the chosen work that could run, and for which no slot has been requested."""
        seats, unseated = Counter(seat.shape for seat in vacant), list[Waiting]()
        for each in self._engine.backlog.queue:
            seats[each.shape] -= 1
            if seats[each.shape] < 0 and self._planning.fits(each.shape):
                unseated.append(each)
        return unseated

    def _find(self, room: Room, shape: Shape, left: Seat | None) -> Seat | None:
        if left and left.shape == shape and room.has(left):
            return left
        slot = room.find(shape, lambda slot: self._is_idle(shape, slot))
        return Seat(shape, slot) if slot else None

    def _is_idle(self, shape: Shape, slot: Slot) -> bool:
        """Say whether Ray had the slot's resources free at the last look."""
        plan = self._engine.plan
        if plan.isolation in ("node", "spread"):
            needs = {node.id: {"CPU": node.cpus} for node in plan.nodes if node.id in slot.nodes}
        else:
            each = {"CPU": shape.workers * shape.cpus, "GPU": shape.workers * shape.gpus}
            needs = {slot.nodes[0]: each}
        return all(
            self._free.get(node, {}).get(name, 0) >= amount - 1e-6
            for node, amounts in needs.items()
            for name, amount in amounts.items()
        )

    def _awaited(self) -> str:
        plan, queue = self._engine.plan, self._engine.backlog.queue
        shape = queue[0].shape if queue else plan.shape
        need = count(shape.workers * shape.cpus, "CPU")
        if shape.gpus:
            need += f" and {count(shape.workers * shape.gpus, 'GPU')}"
        if not (self._planning.capacity and (slot := Room(plan, []).find(shape))):
            return f"a node with {need} to join, as those that had them are gone"
        if self.is_live(*slot.nodes):
            return f"other work to free {need} (isolation={plan.isolation})"
        return f"the autoscaler to add {need}"
