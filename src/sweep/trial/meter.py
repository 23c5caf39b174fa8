"""Measures a trial's size, speed and memory, for the sweeps that name these metrics."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from time import monotonic
from typing import Any

NAMES = PARAMETERS, STEP_SECONDS, PEAK_MEMORY = "parameters", "step_seconds", "peak_memory"


@dataclass
class Readings:
    """What a meter has seen. A checkpoint holds it, so that a resume goes on from there."""

    seconds: tuple[float, ...] = ()  # of each step of this fit
    peak: int = 0
    logged: dict[str, Any] = field(default_factory=dict)  # the task's own values of these names


class Meter:
    """Adds to a report those of `NAMES` that the sweep needs, once a fit has begun."""

    def __init__(self, needed: Iterable[str] = ()) -> None:
        self.names = [name for name in needed if name in NAMES]
        self._readings = Readings()
        self._model: Callable[[], Any] | None = None
        self._parameters: int | None = None
        self._since: float | None = None  # when the step began, if a fit is training
        self._snapshots = 0  # the most bytes that they have held

    def watch(self, model: Callable[[], Any], sharded: bool) -> None:
        """Take a fit's model. One that is to be sharded is counted now, while it is whole."""
        if self.names:
            self._parameters = _count(model())
            self._model = None if sharded else model

    def start(self, earlier: Mapping[str, Any] | None = None) -> None:
        """Begin to time a fit's steps. A resumed fit has the `state` from its checkpoint."""
        now, before = self._readings, Readings(**earlier or {})
        now.seconds, now.peak = before.seconds, max(now.peak, before.peak)
        now.logged = before.logged | now.logged
        self._since = monotonic()

    def stop(self) -> None:
        self._model = self._since = None

    def state(self) -> dict[str, Any]:
        return dict(vars(self._readings))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time spent inside out of the step."""
        began = monotonic()
        yield
        if self._since is not None:
            self._since += monotonic() - began

    def share_peak(self, gather: Callable[[int], list[int]]) -> None:
        """Take the largest peak of all ranks. Each must call it."""
        if PEAK_MEMORY in self.names:
            self._readings.peak = max(gather(self._peak()))

    def end_step(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Give the values for a report of these metrics. A name that the task has logged is its."""
        readings = self._readings
        readings.logged = readings.logged | {n: metrics[n] for n in self.names if n in metrics}
        if self._parameters is None:
            return readings.logged
        if (began := self._since) is not None:
            self._since = monotonic()
            readings.seconds += (self._since - began,)
        if self._model:  # a lazy module has its size only after the first batch
            self._parameters = _count(self._model())
        readings.peak = self._peak()
        values: dict[str, Any] = {PARAMETERS: self._parameters, PEAK_MEMORY: readings.peak}
        if readings.seconds:  # of two steps the faster counts, as the first also warms up
            values[STEP_SECONDS] = median_low(readings.seconds)
        return {name: values[name] for name in self.names if name in values} | readings.logged

    def _peak(self) -> int:
        """Read the GPU's peak, or else that of the process without our snapshots."""
        import torch

        from sweep.trial.snapshot import bytes_held

        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        on_gpu = max(map(torch.cuda.max_memory_allocated, gpus), default=0)
        self._snapshots = max(self._snapshots, bytes_held())
        return max(self._readings.peak, on_gpu or _peak_resident() - self._snapshots)


def _count(model: Any) -> int:
    from torch.nn.parameter import is_lazy

    # DeepSpeed's third stage may leave a parameter empty from the start.
    return sum(getattr(p, "ds_numel", p.numel()) for p in model.parameters() if not is_lazy(p))


def _peak_resident() -> int:
    """Read this process's peak resident memory. On Linux `getrusage` may give its parent's."""
    status = Path("/proc/self/status")
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return int(found[1]) * 1024
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
