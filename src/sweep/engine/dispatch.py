"""Asks for slots, gives each its trial, and passes on what their supervisors say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sweep.config.settings import Mode
from sweep.engine.engine import Engine
from sweep.engine.holds import Holds
from sweep.engine.slots import ANYWHERE, ClusterView, Slots
from sweep.placement.model import Gpu, Node, Shape, Slot
from sweep.placement.packing import required_labels
from sweep.placement.room import Seat
from sweep.processes.tree import FENCE
from sweep.trial import messages as m

_REFRESH_EVERY = 2.0
_UNRESPONSIVE = 600.0  # a supervisor answers every second, unless it is uploading


@dataclass(frozen=True)
class SlotRequest:
    """Asks for room for one trial.

    It names a size and no trial, so none is stuck behind a busy node. Where all points have one
    size, the point is chosen only once the room is there, when the policy knows the most.
    """

    mode: Mode
    shape: Shape
    labels: dict[str, str]  # that its nodes must have
    nodes: tuple[Node, ...]  # that it takes whole; with none, any node with room will do
    excluded: tuple[str, ...]  # the live nodes, where it asks for a node that is yet to start
    libraries: tuple[str, ...]  # worth importing before a trial arrives
    preloader: str | None = None  # the socket of a process on this machine that has done so
    node: str | None = None  # the id of the node on which it takes a part, if it may not be any
    holder: bool = False  # it runs no trial, and says which GPU it has


@dataclass
class _Request:
    """A request that has been made, and not yet given back."""

    seat: Seat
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
        self._slots = Slots(cluster, engine)
        self._holds = Holds(engine.planning, self._slots.is_live, self._clock)
        self._requests: dict[str, _Request] = {}
        self._just_left: Seat | None = None
        self._leftovers: list[_Leftover] = []
        self._refreshed = self._clock()

    @property
    def over(self) -> bool:
        return self._engine.over

    @property
    def wants_idle_slots(self) -> bool:
        """Whether a slot that was given back may go to a request that has none yet.

        Not while a GPU that is set aside is unheld: each request would get that slot in turn.
        """
        return bool(self._starting) and not self._unheld()

    @property
    def keeps_slots(self) -> bool:
        """Whether a slot that suits the next trial is kept for it, and no other may be reused."""
        return self._slots.mixed

    def tick(self) -> None:
        """Let time pass: follow the cluster, and give up if no slot comes."""
        self._engine.tick()
        now = self._clock()
        if now - self._refreshed > _REFRESH_EVERY:
            self._refresh()
        self._release_leftovers()
        holding = any(request.granted or request.ready for request in self._requests.values())
        busy = holding or self._leftovers or self._holds.pending
        self._slots.note_progress(waiting=not busy, now=now)

    def request(self, name: str) -> SlotRequest | None:
        """Make a request under this name, if one more slot is wanted."""
        # While a GPU that is set aside is free, any other request might get it.
        if unheld := self._unheld():
            return None if self._holds.pending else self._holder(name, *min(unheld.items()))
        left, self._just_left = self._just_left, None
        if not (seat := self._take_seat(name, left)):
            return None
        plan, ids = self._engine.plan, seat.slot.nodes
        whole, is_live = plan.isolation in ("node", "spread"), self._slots.is_live(*ids)
        return SlotRequest(
            mode=plan.mode,
            shape=seat.shape,
            labels=required_labels(self._engine.settings.resources),
            nodes=tuple(node for node in plan.nodes if node.id in ids) if whole else (),
            excluded=() if is_live else tuple(node.id for node in plan.nodes if node.live),
            libraries=self._engine.libraries,
            preloader=self._preloader,
            node=ids[0] if ids and is_live and not whole else None,
        )

    def hear(self, name: str, news: list[m.News]) -> list[m.Order] | None:
        """Act on a supervisor's news. Gives its orders, or None if the slot is to be given back."""
        if name in self._holds:
            got = next(each.gpu for each in news if isinstance(each, m.Holding))
            return [] if self._holds.keeps(name, got, self._unheld) else None
        request = self._requests[name]
        request.ready, request.heard = True, self._clock()
        orders = self._fill(request) if request.trial is None else self._relay(request, news)
        if orders is not None:
            return orders
        del self._requests[name]
        self._holds.note_free(request.seat.gpus)
        if request.trial is None:
            return None
        if not self.keeps_slots:
            self._just_left = request.seat
        elif self._take_seat(name, request.seat, only=True):
            self._requests[name].ready = True
            return self.hear(name, [])
        return None

    def lose(self, name: str, outcome: m.Outcome) -> None:
        """Drop a request whose supervisor has died, or could not start."""
        if name in self._holds:
            self._holds.lose(name)
        if not (request := self._requests.pop(name, None)):
            return
        self._holds.note_free(request.seat.gpus)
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
        withdrawn = self._holds.withdraw(name for name in granted if not granted[name])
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
        self._slots.refresh()

    def _release_leftovers(self) -> None:
        for leftover in list(self._leftovers):
            leftover.gone = {node: gone for node, gone in leftover.gone.items() if not gone()}
            if not leftover.gone or self._clock() >= leftover.fenced:
                self._leftovers.remove(leftover)
                self._engine.hear(leftover.trial, m.Released())

    def _fill(self, request: _Request) -> list[m.Order] | None:
        # A request for a node that was yet to start only made the autoscaler add one. It is given
        # back and made again, pinned to that node.
        seat, backlog = request.seat, self._engine.backlog
        if not self._slots.is_live(*seat.slot.nodes) or self._surplus() > self._starting:
            return None
        chosen = backlog.queue
        suited = any(each.shape == seat.shape for each in chosen)
        if not (suited or self._has_use_for(request)):
            return None
        # Ray may have put this slot where a dead supervisor's trial still is.
        if any(self._slots.is_live(node) for each in self._leftovers for node in each.gone):
            return []
        if assignment := self._engine.assign(seat.shape):
            request.trial = assignment.key
            return [assignment]
        return [] if backlog.queue == chosen else None  # the point has another size

    def _relay(self, request: _Request, news: list[m.News]) -> list[m.Order] | None:
        assert request.trial is not None
        if started := next((n for n in news if isinstance(n, m.Started)), None):
            nodes = tuple(dict.fromkeys(worker.node for worker in started.workers))
            gpus = tuple((worker.node, gpu) for worker in started.workers for gpu in worker.gpus)
            request.started, request.seat = started, Seat(request.seat.shape, Slot(nodes), gpus)
            if not self._slots.is_live(*nodes):
                self._refresh()  # its node may have joined since the last look
        verdicts = [self._engine.hear(request.trial, message) for message in news]
        if m.Released() in news:
            return None
        orders: list[m.Order] = [verdict for verdict in verdicts if verdict]
        return [*orders, halt] if (halt := self._engine.must_halt(request.trial)) else orders

    def _take_seat(self, name: str, left: Seat | None, only: bool = False) -> Seat | None:
        """Note a request for the next seat, if any is wanted. `only`: if it is the one `left`."""
        if self._surplus() >= 0 or (only and self._unheld()):
            return None
        found = self._slots.next(self._seats(vacant=False), self._seats(vacant=True), left)
        if not found or (only and found[0] is not left):
            return None
        seat, overtaken = found
        for each in overtaken:
            each.overtaken += 1
        self._requests[name] = _Request(seat if only else seat._replace(gpus=()), self._clock())
        return seat

    def _holder(self, name: str, gpu: Gpu, share: float) -> SlotRequest:
        self._holds.request(name, gpu, share)
        return SlotRequest("single", Shape(1, 0, share), {}, (), (), (), node=gpu[0], holder=True)

    def _unheld(self) -> dict[Gpu, float]:
        return self._holds.unheld(request.seat for request in self._requests.values())

    def _has_use_for(self, request: _Request) -> bool:
        usual = request.seat.shape == self._engine.plan.shape
        if usual and not (self._slots.mixed or self._engine.backlog.queue):
            return True  # as far as the surplus allows
        alike = (r for r in self._requests.values() if r.trial is None and r.ready >= request.ready)
        return self._slots.has_use_for(request.seat, [r.seat for r in alike], request.ready)

    def _is_pointless(self, request: _Request) -> bool:
        if self._surplus() > 0 or not self._has_use_for(request):
            return True
        if request.seat.slot == ANYWHERE:
            return False
        if not self._slots.exists(request.seat.slot):
            return True
        now = self._clock()
        if request.granted or now - request.heard < 2 * _REFRESH_EVERY:
            return False
        request.heard = now
        return self._slots.has_better(request.seat, [r.seat for r in self._requests.values()])

    def _surplus(self) -> int:
        return len(self._requests) - min(self._engine.planning.capacity, self._engine.slots_wanted)

    @property
    def _starting(self) -> int:
        return sum(not request.ready for request in self._requests.values())

    def _seats(self, vacant: bool) -> list[Seat]:
        return [each.seat for each in self._requests.values() if (each.trial is None) == vacant]
