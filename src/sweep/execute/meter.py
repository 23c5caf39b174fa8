"""Measures an attempt from its supervisor: how it spends its time, its memory, and its GPUs."""

from collections import defaultdict, deque

from sweep.execute.gpu_meter import GpuMeter
from sweep.processes import memory
from sweep.processes.stopwatch import Stopwatch
from sweep.processes.tree import members
from sweep.trial.messages import PhaseName, Usage

_EVERY = 0.25  # as often as Ray looks at a node's memory
_OWN: tuple[PhaseName, ...] = ("loading", "busy", "saving")
_NOTABLE = 128 * 2**20
_OOM_WINDOW = 10.0  # a loader's death may take this long to show


class Meter:
    def __init__(self) -> None:
        self.clock = Stopwatch(longest_gap=1.0)  # read only while the driver polls
        self.gpus = GpuMeter([], shared=False)
        self._phase: PhaseName = "start"
        self._phases: dict[PhaseName, float] = defaultdict(float)
        self._since = self._worked = self._sampled = 0.0
        self._held: deque[int] = deque([0], maxlen=8)  # the last may be of a process that is dying
        self._told = 0
        self._kills, self._killed = memory.oom_kills(), -_OOM_WINDOW

    def enter(self, phase: PhaseName) -> None:
        now = self.clock()
        self._phases[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def sample(self, mark: int) -> bool:
        """Look at the memory if that is due, and say whether the driver should hear at once."""
        if (now := self.clock()) - self._sampled < _EVERY:
            return False
        self._sampled = now
        self._held.append(memory.held_by(pids := members(mark)))
        self.gpus.sample(pids, busy=self._phase == "busy")
        self.saw_oom_kill()
        return self._held[-1] > 1.1 * self._told + _NOTABLE

    def saw_oom_kill(self) -> bool:
        if (kills := memory.oom_kills()) > self._kills:
            self._kills, self._killed = kills, self.clock()
        return self.clock() - self._killed < _OOM_WINDOW

    def usage(self) -> Usage:
        self.enter(self._phase)
        before, self._worked = self._worked, sum(self._phases[name] for name in _OWN)
        self._told = max(self._held)
        gpus = self.gpus.use(), self.gpus.states()
        return Usage(self._worked - before, self._told, dict(self._phases), *gpus)
