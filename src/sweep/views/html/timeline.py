"""Which trial held which GPU when: a lane a GPU, or a lane a slot where trials use none."""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from sweep.record.state import SweepState
from sweep.text import printable
from sweep.views import lines, usage
from sweep.views.progress import Progress

# Start, end, trial, 1 if it ends in a pause, and the seconds of its lead and of `usage.PARTS`.
Bar = tuple[float, float, int, int, list[float]]


class Clock:
    """Gives the sweep's `time_used` at a moment. It stands still while no driver runs."""

    def __init__(self, state: SweepState) -> None:
        self._times = [time for time, _ in state.clock_starts]
        self._used = [*(used for _, used in state.clock_starts), state.time_used]

    def __call__(self, time: float) -> float:
        at = max(bisect_right(self._times, time) - 1, 0)
        return round(min(self._used[at] + time - self._times[at], self._used[at + 1]), 3)


def timeline(state: SweepState, clock: Clock) -> dict[str, Any]:
    gpus, names = usage.uses_gpus(state), lines.node_names(state)
    held: dict[str, dict[str, list[Bar]]] = defaultdict(lambda: defaultdict(list))
    for trial in state.trials:
        for attempt in trial.attempts:
            times = round(attempt.since, 3), round(min(attempt.until, state.time_used), 3)
            parts = [getattr(attempt.spent, part) for part in usage.PARTS if attempt.spent]
            bar = (*times, trial.number, int(attempt.paused), parts and [attempt.lead, *parts])
            for node, gpu in usage.devices(attempt) or {(w.node, "") for w in attempt.workers}:
                held[node][gpu].append(bar)

    offered: dict[str, list[tuple[float, float]]] = defaultdict(list)
    sizes: dict[str, int] = {}
    for span in usage.spans(state, [*usage.earlier_run_ends(state), state.time_used]):
        for seen in span.cluster.nodes:
            offered[seen.id].append((round(span.start, 3), round(span.end, 3)))
            sizes[seen.id] = max(sizes.get(seen.id, 0), math.ceil(seen.gpus) if gpus else 1)

    lanes = []
    for node in dict.fromkeys([*offered, *held]):
        name = printable(names.get(node, node[:8]))
        groups: list[tuple[str, list[list[Bar]]]] = []
        for gpu in sorted(held[node], key=lambda gpu: (len(gpu), gpu)):
            rows = _side_by_side(held[node][gpu])
            if gpu:
                groups.append((f"GPU {printable(gpu)}", rows))
            else:
                groups += [(f"slot {index + 1}", [row]) for index, row in enumerate(rows)]
        groups += [("unused GPU" if gpus else "unused", [])] * (sizes.get(node, 0) - len(groups))
        lanes += [
            {"node": name, "unit": unit, "rows": rows, "offered": offered.get(node, [])}
            for unit, rows in groups
        ]
    progress = Progress().update(state)
    busy = lines.usage_text(progress, state.updated)
    return {
        "lanes": lanes,
        "resumes": [clock(driver.time) for driver in state.drivers[1:]],
        "end": round(state.time_used, 3),
        "notes": [busy and f"In all: {busy}.", *lines.time_notes(progress, state.updated)],
    }


def _side_by_side(bars: list[Bar]) -> list[list[Bar]]:
    """Arrange bars in the fewest rows in which no two overlap."""
    rows: list[list[Bar]] = []
    for bar in sorted(bars):
        row = next((row for row in rows if row[-1][1] <= bar[0]), None)
        if row is None:
            rows.append([bar])
        else:
            row.append(bar)
    return rows
