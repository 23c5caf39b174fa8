"""How much of the cluster's time went to trials: in GPUs, or in trial slots where it has none.

All times here are in the sweep's `time_used`, which stands still while no driver runs or it sleeps.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from sweep.record.events import ClusterSeen
from sweep.record.state import Attempt, SweepState

PARTS = ("busy", "starts", "checkpoints", "verdicts")  # of the time that a trial holds


class Span(NamedTuple):
    """A time in which a driver ran and the cluster did not change."""

    start: float
    end: float
    cluster: ClusterSeen

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.cluster.nodes)


def devices(attempt: Attempt) -> set[tuple[str, str]]:
    """List the (node, GPU) pairs that an attempt held."""
    return {(worker.node, gpu) for worker in attempt.workers for gpu in worker.gpus}


def uses_gpus(state: SweepState) -> bool:
    first = next((attempt for trial in state.trials for attempt in trial.attempts), None)
    return first is not None and bool(devices(first))


def earlier_run_ends(state: SweepState) -> list[float]:
    """Say when each driver but the latest ended its last attempt."""
    ends = [0.0] * (len(state.drivers) - 1)
    for trial in state.trials if ends else ():
        for attempt in trial.attempts:
            if attempt.run < len(ends):
                ends[attempt.run] = max(ends[attempt.run], attempt.until)
    return ends


def spans(state: SweepState, run_ends: list[float]) -> list[Span]:
    changes = pairwise([*state.cluster_starts, (0, math.inf)])
    return [
        Span(start, min(following, run_ends[run]), cluster)
        for cluster, ((run, start), (_, following)) in zip(state.clusters, changes, strict=True)
        if start <= run_ends[run]
    ]


def offered_seconds(periods: Iterable[Span], gpus: bool) -> float:
    return sum((s.end - s.start) * (s.gpus if gpus else s.cluster.concurrency) for s in periods)


def spent_seconds(attempts: Iterable[Attempt], until: float) -> Counter[str]:
    """Add up the `PARTS` and the `leads`, once for each GPU. Unmeasured time counts as busy."""
    sums: Counter[str] = Counter()
    for attempt in attempts:
        lasted = min(attempt.until, until) - attempt.since
        parts = {p: getattr(attempt.spent, p) for p in PARTS} if attempt.spent else {"busy": 1}
        whole, units = sum(parts.values()) or 1, len(devices(attempt)) or 1
        # A running attempt's parts are those of its last heartbeat.
        sums.update({p: x / whole * (lasted + attempt.lead) * units for p, x in parts.items()})
        sums.update({"leads": attempt.lead * units})
    return sums


def held_seconds(attempts: Iterable[Attempt], since: float, until: float, gpus: bool) -> float:
    """Add up the seconds held within a window. Trials that share a GPU count once."""
    held: dict[object, list[tuple[float, float]]] = defaultdict(list)
    for index, attempt in enumerate(attempts):
        for unit in devices(attempt) if gpus else (index,):
            held[unit].append((attempt.since, min(attempt.until, until)))
    total = 0.0
    for intervals in held.values():
        reached = since
        for start, end in sorted(intervals):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
    return total
