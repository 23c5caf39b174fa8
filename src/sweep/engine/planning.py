"""Gives each trial its size, and keeps the plan in step with the nodes and the GPUs in use."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from sweep.config.job import Job
from sweep.config.settings import Resources, Settings
from sweep.config.sizes import Sizes
from sweep.engine.recorder import Recorder
from sweep.errors import UsageError
from sweep.placement import planner, sharing
from sweep.placement.model import Gpu, Node, Plan, Refusal, Shape
from sweep.placement.packing import eligible, pack
from sweep.placement.sizing import resolve
from sweep.placement.wording import size
from sweep.record import events as ev
from sweep.record.state import Trial
from sweep.text import count


class Planning:
    def __init__(self, job: Job, recorder: Recorder, plan: Plan, logical_gpus: bool) -> None:
        self._settings, self._recorder, self._state = job.settings, recorder, recorder.journal.state
        self._sizes, self._logical_gpus = Sizes(job), logical_gpus
        self.follows_points = self._sizes.vary
        self.plan, self.capacity = plan, 0  # the last plan that had a slot; the trials at once now
        self.aside: frozenset[Gpu] = frozenset()
        self._first = self._nodes = plan.nodes  # sizes stay as they are on the first nodes
        self._resolved: dict[tuple[str, int], Shape] = {}
        self.shapes: list[Shape] = []  # that points are known to ask for
        self._replan()

    def set_nodes(self, nodes: list[Node]) -> None:
        self._nodes = eligible(nodes, self._settings.resources)
        self._replan()

    def set_aside(self, gpus: Collection[Gpu]) -> None:
        if self.aside != frozenset(gpus):
            self.aside = frozenset(gpus)
            self._replan()

    def shape_of(self, trial: Trial) -> Shape:
        """Raises `UsageError` for a size that the plan has not seen, and would have refused."""
        if not (self.follows_points or trial.resources):
            return self.shapes[0]
        return self._shape(replace(self._sizes.of(trial.params), **trial.resources), mixed=True)

    def fits(self, shape: Shape, without: Collection[Gpu] | None = None) -> bool:
        """Say whether a trial fits the nodes `without` these GPUs, or else those set aside."""
        nodes = self._without(self.aside if without is None else without)
        return any(any(pack(part, shape, self.plan.isolation)) for part in self._parts(nodes))

    def name(self, gpu: Gpu) -> str:
        names = {node.id: node.name for node in (*self._first, *self._nodes)}
        return f"GPU {gpu[1]} of {names.get(gpu[0], gpu[0])}"

    def measure(self) -> None:
        """Settle how many trials share a GPU, once enough have shown what they need."""
        state = self._state
        if state.settled.sharers is not None or not self._is_measured:
            return
        seen = [t for t in state.trials if t.reports and any(a.spent for a in t.attempts)]
        if len(seen) < sharing.FEWEST_MEASURED:
            return
        use = sharing.gpu_use(attempt for trial in seen for attempt in trial.attempts)
        sharers = sharing.sharers(use) if use else 0
        self._recorder.record(ev.Settled(sharers=sharers, time=self._recorder.now()))
        self._replan()
        each = count(round(1 / (self.plan.shape.gpus or 1)), "trial")
        self._recorder.observer.notice(f"{_measured(use)} Each GPU now runs {each} at once.")

    @property
    def _is_measured(self) -> bool:
        return sharing.is_measured(self._settings, self._logical_gpus)

    def _replan(self) -> None:
        follows, nodes = self.follows_points, self._without(self.aside)
        sizes = list(self._sizes.examples.values()) if follows else []
        sizes = sizes or [self._settings.resources]
        self.shapes = [self._shape(resources, follows) for resources in sizes]
        plans = (
            planner.fit(nodes, self._sized(resources), shape)
            for resources, shape in zip(sizes, self.shapes, strict=True)
        )
        widest = max(filter(None, plans), key=lambda plan: plan.concurrency, default=None)
        self.plan, self.capacity = widest or self.plan, widest.concurrency if widest else 0
        plan, now = self.plan, self._recorder.now()
        seen = [ev.NodeSeen(n.id, n.name, n.cpus, n.gpus) for n in plan.nodes if n.live]
        self._recorder.record(ev.ClusterSeen(seen, plan.concurrency, plan.shape.cpus, time=now))

    def _shape(self, resources: Resources, mixed: bool) -> Shape:
        sharers = sharing.sharers_now(self._settings, self._state, self._logical_gpus)
        if (key := (repr(resources), sharers)) not in self._resolved:
            settings = self._sized(resources)
            shape = resolve(self._first, settings, sharers, mixed)
            made = planner.plan(self._first, settings, shape)
            if isinstance(made, Refusal) and not planner.fit(self._nodes, settings, shape):
                raise UsageError(made.message)
            self._resolved[key] = shape
        return self._resolved[key]

    def _sized(self, resources: Resources) -> Settings:
        return replace(self._settings, resources=resources)

    def _without(self, gpus: Collection[Gpu]) -> list[Node]:
        lost = Counter(node for node, _ in gpus)
        return [replace(n, gpus=n.gpus - lost[n.id]) if lost[n.id] else n for n in self._nodes]

    def _parts(self, nodes: list[Node]) -> list[list[Node]]:
        """Split the nodes so that the search for one slot can stop early."""
        return [nodes] if self.plan.isolation == "spread" else [[node] for node in nodes]


def _measured(use: ev.GpuUse | None) -> str:
    if use is None:
        return "NVML showed nothing of the first trials."
    busy = "" if use.utilisation is None else f" kept a GPU {use.utilisation:.0%} busy, and"
    return f"The first trials{busy} held up to {size(use.peak)} of {size(use.total)}."
