"""Runs the sweep's real engine on a simulated clock and simulated workers."""

import heapq
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import count

from benchmarks.replay.tasks import STEPS, Task

from sweep.config.compose.build import job_from_dict
from sweep.config.job import Job
from sweep.config.settings import PrunerSettings
from sweep.driver.provenance import driver_started
from sweep.driver.run import searcher_factory
from sweep.engine.dispatch import Dispatcher
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks
from sweep.placement.model import Node
from sweep.placement.planner import plan
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.journal import Journal
from sweep.record.state import SweepState
from sweep.schedule.asha import AshaScheduler
from sweep.schedule.base import Scheduler
from sweep.schedule.suggestions import InlineSearcher
from sweep.trial import messages as m

ASHA = PrunerSettings(grace=2, factor=3, max_steps=STEPS)
MakeScheduler = Callable[[Job, SweepState], Scheduler]


def ours(job: Job, record: SweepState) -> Scheduler:
    """Build the scheduler that a sweep has, with a searcher that takes no simulated time."""
    searcher = InlineSearcher(searcher_factory(job)(), clock=lambda: 0.0)
    return AshaScheduler(job.settings.pruner, searcher, record)


@dataclass
class Run:
    """A sweep's results. Times are in units of the task's median full training."""

    times: list[float] = field(default_factory=list)  # at which the best so far improved
    regrets: list[float] = field(default_factory=list)
    trials: int = 0
    repeats: int = 0
    busy: float = 0.0
    thinking: float = 0.0  # CPU seconds


class Workers:
    """Plays the cluster and its supervisors: each trial reports its task's recorded curve."""

    embedded = True

    def __init__(self, task: Task, size: int) -> None:
        self.now = 0.0
        self._task, self._size = task, size
        self._names = map(str, count())
        self._idle: list[str] = []
        self._due: list[tuple[float, int, str, m.Step]] = []  # each running trial's next report
        self._curves: dict[str, list[tuple[float, int, str, m.Step]]] = {}  # the rest, last first

    def nodes(self) -> list[Node]:
        return [Node("node", "node", cpus=self._size, gpus=0)]

    def free(self) -> dict[str, dict[str, float]]:
        return {}

    def serve(self, dispatcher: Dispatcher, until: float) -> None:
        self._fill(dispatcher)
        while self._due and self._due[0][0] <= until:
            self.now, _, name, step = heapq.heappop(self._due)
            dispatcher.tick()
            [verdict] = dispatcher.hear(name, [step])
            if verdict.go_on and not step.last:
                heapq.heappush(self._due, self._curves[name].pop())
            else:
                outcome = m.Outcome("returned" if verdict.go_on else "stopped")
                dispatcher.hear(name, [outcome, m.Released()])
                del self._curves[name]
                self._fill(dispatcher)

    def _fill(self, dispatcher: Dispatcher) -> None:
        """Grant every request at once, and offer each idle slot to the engine."""
        while dispatcher.request(name := next(self._names)):
            self._idle.append(name)
        offered, self._idle = self._idle, []
        for name in offered:
            orders = dispatcher.hear(name, [])
            if orders:
                self._start(name, *orders)
                dispatcher.hear(name, [m.Started([ev.Worker(0, "node", [])])])
            elif orders is not None:
                self._idle.append(name)

    def _start(self, name: str, assignment: m.Assignment) -> None:
        losses, seconds = (column.tolist() for column in self._task.curve(assignment.params))
        reports = []
        for step, (loss, elapsed) in enumerate(zip(losses, seconds, strict=True), 1):
            metrics = {assignment.metric: loss if math.isfinite(loss) else None}
            report = m.Step(step, metrics, None, last=step == STEPS)
            reports.append((self.now + elapsed, assignment.number, name, report))
        self._curves[name] = reports[::-1]
        heapq.heappush(self._due, self._curves[name].pop())


class _Stopwatch:
    """Wraps a scheduler, and adds up the CPU time that it takes to choose work."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._next, self.seconds = scheduler.next, 0.0
        self.demand, self.judge = scheduler.demand, scheduler.judge

    def next(self, state):
        before = time.process_time()
        action = self._next(state)
        self.seconds += time.process_time() - before
        return action


class _Silent:
    """An observer that shows nothing."""

    notice = output = event = tick = lambda *_: None


def simulate(
    task: Task,
    workers: int,
    budget: float,
    seed: int,
    searcher: str = "random",
    timed: bool = True,
    make_scheduler: MakeScheduler = ours,
) -> Run:
    """Replay one sweep. With `timed`, its budget is `sweep.max_time`, so costs are known."""
    seconds = budget * task.reference[2]
    options = {"seed": seed, "trials": 10**9, "max_time": seconds if timed else None}
    config = {"searcher": searcher, "pruner": asdict(ASHA), "space": task.spec}
    job = job_from_dict(config | {"sweep": options | {"stall_timeout": None, "on_nan": "stop"}})
    cluster = Workers(task, workers)
    with tempfile.TemporaryDirectory() as folder, Journal(Folder(folder)) as journal:
        started = driver_started(job)
        started.time = cluster.now
        journal.append(started)
        scheduler = _Stopwatch(make_scheduler(job, journal.state))
        slots = plan(cluster.nodes(), job.settings)
        clocks = Clocks(lambda: cluster.now, lambda: cluster.now)
        engine = Engine(job, journal, slots, scheduler, _Silent(), clocks=clocks)
        cluster.serve(Dispatcher(engine, cluster), seconds)
    return _results(journal.state, task, workers, seconds, scheduler.seconds)


def _results(state: SweepState, task: Task, workers: int, seconds: float, thinking: float) -> Run:
    top, median, unit = task.reference
    reports = sorted((r for trial in state.trials for r in trial.reports), key=lambda r: r.time)
    records = state.objective.records(reports)
    return Run(
        times=[report.time / unit for report in records],
        regrets=[(state.objective.value(report) - top) / (median - top) for report in records],
        trials=len(state.trials),
        repeats=len(state.trials) - len({tuple(sorted(t.params.items())) for t in state.trials}),
        busy=sum(trial.running_seconds(seconds) for trial in state.trials) / (workers * seconds),
        thinking=thinking,
    )
