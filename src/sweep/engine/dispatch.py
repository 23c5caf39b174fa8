"""Asks for slots, gives each its trial, and passes on what their supervisors say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sweep.config.settings import Mode
from sweep.engine.engine import Engine
from sweep.engine.slots import ClusterView, Slots
from sweep.placement.model import Node, Shape, Slot
from sweep.placement.packing import required_labels
from sweep.processes.tree import FENCE
from sweep.trial import messages as m

_REFRESH_EVERY = 2.0
_UNRESPONSIVE = 600.0  # a supervisor answers every second, unless it is uploading


@dataclass(frozen=True)
class SlotRequest:
    """Asks for room for one trial.

    The trial is chosen only once the room is there, so that the policy knows as much as it can,
    and no trial is stuck behind a busy node.
    """

    mode: Mode
    shape: Shape
    labels: dict[str, str]  # that its nodes must have
    nodes: tuple[Node, ...]  # that it takes whole; with none, any node with room will do
    excluded: tuple[str, ...]  # the live nodes, where it asks for a node that is yet to start
    libraries: tuple[str, ...]  # worth importing before a trial arrives
    preloader: str | None = None  # the socket of a process on this machine that has done so


@dataclass
class _Request:
    """A request that has been made, and not yet given back."""

    slot: Slot | None
    heard: float
    granted: bool = False  # it has its resources, though its supervisor may still be starting
    ready: bool = False  # its supervisor has been heard
    trial: int | None = None  # the key of its attempt
    started: m.Started | None = None


@dataclass
class _Leftover:
    """An attempt whose supervisor is gone, and whose processes may live."""

    trial: int
    gone: dict[str, Callable[[], bool]]  # by node
    fenced: float  # when they will have ended themselves, on a node that is cut off


class Dispatcher:
    """Keeps as many slots as the engine can fill. Its caller names each request."""

    def __init__(self, engine: Engine, cluster: ClusterView, preloader: str | None = None) -> None:
        self._preloader, self.embedded = preloader, cluster.embedded
        self._engine, self._cluster, self._clock = engine, cluster, engine.awake
        self._slots = Slots(cluster, engine.settings, engine.plan, engine.observer.notice)
        self._requests: dict[str, _Request] = {}
        self._just_left: Slot | None = None
        self._leftovers: list[_Leftover] = []
        self._refreshed = self._clock()

    @property
    def over(self) -> bool:
        return self._engine.over

    @property
    def pending(self) -> int:
        """The number of requests whose supervisor has not been heard yet."""
        return sum(not request.ready for request in self._requests.values())

    def tick(self) -> None:
        """Let time pass: follow the cluster, and give up if no slot comes."""
        self._engine.tick()
        now = self._clock()
        if now - self._refreshed > _REFRESH_EVERY:
            self._refresh()
        self._release_leftovers()
        holding = any(request.granted or request.ready for request in self._requests.values())
        self._slots.note_progress(waiting=not (holding or self._leftovers), now=now)

    def request(self, name: str) -> SlotRequest | None:
        """Make a request under this name, if one more slot is wanted."""
        if self._surplus() >= 0:
            return None
        plan, slot = self._slots.plan, None
        if plan.isolation in ("node", "spread"):
            slot = self._slots.choose(self._taken(), self._just_left)
            if slot is None:
                return None
        self._requests[name], self._just_left = _Request(slot, self._clock()), None
        nodes = tuple(node for node in plan.nodes if slot and node.id in slot.nodes)
        live = tuple(node.id for node in plan.nodes if node.live)
        return SlotRequest(
            mode=plan.mode,
            shape=plan.shape,
            labels=required_labels(self._engine.settings.resources),
            nodes=nodes,
            excluded=() if all(node.live for node in nodes) else live,
            libraries=self._engine.libraries,
            preloader=self._preloader,
        )

    def hear(self, name: str, news: list[m.News]) -> list[m.Order] | None:
        """Act on a supervisor's news. Gives its orders, or None if the slot is to be given back."""
        request = self._requests[name]
        request.ready, request.heard = True, self._clock()
        orders = self._fill(request) if request.trial is None else self._relay(request, news)
        if orders is None:
            del self._requests[name]
        return orders

    def lose(self, name: str, outcome: m.Outcome) -> None:
        """Drop a request whose supervisor has died, or could not start."""
        if not (request := self._requests.pop(name, None)):
            return
        self._engine.lose(request.trial, outcome)
        if request.trial is not None:
            started = request.started or m.Started([])  # before that, no rank may do a thing
            nodes = {worker.node for worker in started.workers}
            gone = {node: self._cluster.end_tree(node, started.mark) for node in nodes}
            self._leftovers.append(_Leftover(request.trial, gone, self._clock() + FENCE))
            self._release_leftovers()

    def withdraw(self, granted: Mapping[str, bool]) -> list[str]:
        """Drop and name the pending requests that are not needed, or are better made elsewhere.

        `granted` says which requests have their resources.
        """
        withdrawn = []
        for name, request in reversed(list(self._requests.items())):
            request.granted = granted.get(name, False)
            if name in granted and not request.ready and self._is_pointless(request):
                del self._requests[name]
                withdrawn.append(name)
        return withdrawn

    def unresponsive(self) -> list[str]:
        """Name the supervisors that have been silent for too long, for the caller to kill."""
        now, names = self._clock(), []
        for name, request in self._requests.items():
            if request.ready and now - request.heard > _UNRESPONSIVE:
                request.heard = now
                names.append(name)
        return names

    def _refresh(self) -> None:
        self._refreshed = self._clock()
        if self._slots.refresh():
            self._engine.set_plan(self._slots.plan)

    def _release_leftovers(self) -> None:
        for leftover in list(self._leftovers):
            leftover.gone = {node: gone for node, gone in leftover.gone.items() if not gone()}
            if not leftover.gone or self._clock() >= leftover.fenced:
                self._leftovers.remove(leftover)
                self._engine.hear(leftover.trial, m.Released())

    def _fill(self, request: _Request) -> list[m.Order] | None:
        # A request for a node that was yet to start only made the autoscaler add one. It is given
        # back and made again, pinned to that node.
        pinned = request.slot is None or request.slot in self._slots.plan.slots
        if not pinned or self._surplus() > self.pending:
            return None
        # Ray may have put this slot where a dead supervisor's trial still is.
        if any(self._slots.is_live(node) for each in self._leftovers for node in each.gone):
            return []
        if assignment := self._engine.assign():
            request.trial = assignment.key
            return [assignment]
        return []

    def _relay(self, request: _Request, news: list[m.News]) -> list[m.Order] | None:
        assert request.trial is not None
        if started := next((n for n in news if isinstance(n, m.Started)), None):
            request.started = started
            if not all(self._slots.is_live(worker.node) for worker in started.workers):
                self._refresh()  # its node may have joined since the last look
        verdicts = [self._engine.hear(request.trial, message) for message in news]
        if m.Released() in news:
            self._just_left = request.slot
            return None
        orders: list[m.Order] = [verdict for verdict in verdicts if verdict]
        return [*orders, halt] if (halt := self._engine.must_halt(request.trial)) else orders

    def _is_pointless(self, request: _Request) -> bool:
        if self._surplus() > 0:
            return True
        if request.slot is None:
            return False
        if not self._slots.exists(request.slot):
            return True
        now = self._clock()
        if request.granted or now - request.heard < 2 * _REFRESH_EVERY:
            return False
        request.heard = now
        other = self._slots.choose(self._taken(), None)
        return other is not None and self._slots.is_free(other)

    def _surplus(self) -> int:
        return len(self._requests) - min(self._slots.capacity, self._engine.slots_wanted)

    def _taken(self) -> list[Slot]:
        return [request.slot for request in self._requests.values() if request.slot]
