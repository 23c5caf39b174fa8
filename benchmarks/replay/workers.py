"""Plays a cluster and its supervisors on a simulated clock. Each trial reports a recorded curve."""

import heapq
import math
from collections.abc import Callable
from itertools import count

from benchmarks.replay.tasks import Task

from sweep.engine.dispatch import Dispatcher
from sweep.placement.model import Node
from sweep.record.events import Worker
from sweep.record.folder import Folder, checkpoint_path
from sweep.trial import messages as m

START = 0.005  # what each start and resume costs, as a share of the task's median training
Due = tuple[float, int, str, m.Step]
# Gives a report's metrics, from its step, the recorded loss and the seconds of a step.
Measure = Callable[[m.Assignment, int, float, float], dict[str, float]]


class WithoutCheckpoints(Folder):
    """A sweep's folder in which every checkpoint seems whole, and none is written."""

    def size(self, rel: str) -> tuple[int, int]:
        return 1, 1

    def list(self, rel: str = "") -> list[str]:
        return [] if rel.startswith("trials") else super().list(rel)


class Workers:
    embedded = True

    def __init__(self, task: Task, size: int, measure: Measure | None = None) -> None:
        self._measure = measure or (lambda work, step, loss, pace: {work.metric: loss})
        self.now = 0.0
        self.thought_until = 0.0  # when the policy's current thinking ends
        self.starts_wait = False  # for that thinking, as under a peer
        self.tells_progress = False  # with each report, as Lightning does
        self._task, self._size = task, size
        self._names = map(str, count())
        self._idle: list[str] = []
        self._due: list[Due] = []  # each running trial's next report
        self._curves: dict[str, list[Due]] = {}  # the rest, last first

    def nodes(self) -> list[Node]:
        return [Node("node", "node", cpus=self._size, gpus=0)]

    def free(self) -> dict[str, dict[str, float]]:
        return {}

    def serve(self, dispatcher: Dispatcher, until: float) -> None:
        while True:
            self._fill(dispatcher)
            report = self._due[0][0] if self._due else math.inf
            thought = self.thought_until if self.thought_until > self.now else math.inf
            if min(report, thought) > until or report == thought == math.inf:
                return
            self.now = min(report, thought)
            dispatcher.tick()
            if report <= thought:
                self._report(dispatcher, *heapq.heappop(self._due)[2:])

    def _report(self, dispatcher: Dispatcher, name: str, step: m.Step) -> None:
        [verdict] = dispatcher.hear(name, [step])
        if verdict.go_on and not step.last:
            heapq.heappush(self._due, self._curves[name].pop())
        else:
            outcome = m.Outcome("returned" if verdict.go_on else "stopped")
            dispatcher.hear(name, [outcome, m.Released()])
            del self._curves[name]

    def _fill(self, dispatcher: Dispatcher) -> None:
        """Grant every request at once, and offer each idle slot to the engine."""
        while dispatcher.request(name := next(self._names)):
            self._idle.append(name)
        offered, self._idle = self._idle, []
        for name in offered:
            orders = dispatcher.hear(name, [])
            if orders:
                self._start(name, *orders)
                dispatcher.hear(name, [m.Started([Worker(0, "node", [])])])
            elif orders is not None:
                self._idle.append(name)

    def _start(self, name: str, work: m.Assignment) -> None:
        losses, seconds = (column.tolist() for column in self._task.curve(work.params))
        begun = max(self.now, self.thought_until if self.starts_wait else 0.0)
        begun += START * self._task.reference[2] - (seconds[work.step - 1] if work.step else 0)
        reports = []
        for step in range(len(losses), work.step, -1):
            measured = self._measure(work, step, losses[step - 1], seconds[-1] / len(seconds))
            metrics = {key: v if math.isfinite(v) else None for key, v in measured.items()}
            path = checkpoint_path(work.number, step, work.attempt)
            share = step / len(losses) if self.tells_progress else None
            report = m.Step(step, metrics, path, step == len(losses), progress=share, size=(1, 1))
            reports.append((begun + seconds[step - 1], work.number, name, report))
        self._curves[name] = reports
        heapq.heappush(self._due, reports.pop())
