"""Plain pools of whole curves, on which to try a rule for pruning.

A curve has a loss for each planned report: lower is better. It is NaN or infinite where training
diverged. The curves of one pool may differ in length.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.replay import tasks


def pools(data: Path, kind: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield the name and the curves of each task of a suite."""
    rng = np.random.default_rng(0)
    for task in tasks.load(data, kind)[: 1 if kind in tasks.HARD else None]:
        if isinstance(task, tasks.LcBench):
            units = rng.random((tasks.DRAWN, len(task.space.dimensions)))
            yield task.name, [task.curve(task.space.from_unit(unit))[0] for unit in units]
        else:
            yield task.name, task.losses
