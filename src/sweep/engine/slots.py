"""Keeps the plan in step with the cluster, and says which slot to ask for next."""

from collections.abc import Callable, Collection
from typing import Protocol

from sweep.config.settings import Settings
from sweep.errors import SweepError, UsageError
from sweep.placement.model import Node, Plan, Refusal, Slot
from sweep.placement.planner import plan as make_plan
from sweep.placement.wording import count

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
    def __init__(
        self, cluster: ClusterView, settings: Settings, plan: Plan, notice: Callable[[str], None]
    ) -> None:
        self._cluster, self._settings, self._notice = cluster, settings, notice
        self.plan = plan
        self.capacity = plan.concurrency
        self._nodes = cluster.nodes()
        self._free = cluster.free()
        self._waiting_since: float | None = None
        self._said = False

    def refresh(self) -> bool:
        """Look at the cluster again, and say whether the plan changed."""
        self._free = self._cluster.free()
        nodes = self._cluster.nodes()
        if nodes == self._nodes:
            return False
        self._nodes = nodes
        plan = make_plan(nodes, self._settings, self.plan.shape)
        if isinstance(plan, Refusal):
            if self._cluster.embedded:
                raise SweepError("The embedded Ray died. logs/ray.log may say why.")
            self.capacity = 0
        else:
            self.plan, self.capacity = plan, plan.concurrency
        return True

    def is_live(self, node: str) -> bool:
        return any(each.id == node and each.live for each in self._nodes)

    def exists(self, slot: Slot) -> bool:
        return self.capacity > 0 and (slot in self.plan.slots or slot in self.plan.future_slots)

    def is_free(self, slot: Slot) -> bool:
        """Say whether the slot's nodes were wholly idle at the last look."""
        cpus = {node.id: node.cpus for node in self.plan.nodes}
        return all(
            self._free.get(node, {}).get("CPU", 0) >= cpus.get(node, 1) for node in slot.nodes
        )

    def choose(self, taken: Collection[Slot], just_left: Slot | None) -> Slot | None:
        """Pick the slot just left, which is warm; else a free one, a busy one, one to come."""
        used = {node for slot in taken for node in slot.nodes}
        live = [slot for slot in self.plan.slots if used.isdisjoint(slot.nodes)]
        live.sort(key=lambda slot: (slot != just_left, not self.is_free(slot)))
        future = (slot for slot in self.plan.future_slots if used.isdisjoint(slot.nodes))
        return next(iter(live), None) or next(future, None)

    def note_progress(self, waiting: bool, now: float) -> None:
        """Tell the user what the sweep waits for while it holds no slot, and in the end give up."""
        if not waiting:
            self._waiting_since, self._said = None, False
            return
        if self._waiting_since is None:
            self._waiting_since = now
        waited, limit = now - self._waiting_since, self._settings.cluster.wait
        if waited > _SAY_AFTER and not self._said:
            self._said = True
            self._notice(f"Waiting for {self._awaited()}, for up to {limit:g} s (cluster.wait).")
        if waited > max(limit, _SAY_AFTER):
            raise UsageError(
                f"Waited {limit:g} s for {self._awaited()}, in vain.\nWait longer:  cluster.wait=2h"
            )

    def _awaited(self) -> str:
        shape = self.plan.shape
        need = count(shape.workers * shape.cpus, "CPU")
        if shape.gpus:
            need += f" and {count(shape.workers * shape.gpus, 'GPU')}"
        if self.capacity and self.plan.slots:
            return f"other work to free {need} (isolation={self.plan.isolation})"
        if self.capacity:
            return f"the autoscaler to add {need}"
        return f"a node with {need} to join, as those that had them are gone"
