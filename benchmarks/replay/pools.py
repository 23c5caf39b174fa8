"""Plain pools of whole curves, on which to try a rule for pruning.

A curve has a loss for each planned report: lower is better. It is NaN or infinite where training
diverged. The curves of one pool may differ in length.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.replay import tasks

DRAWN = 300  # curves of a pool that is not a recorded one


def _slow_starters(rng: np.random.Generator) -> np.ndarray:
    """The lower a point's rate, the longer it takes, and the lower the loss that it settles at."""
    rate = 0.03 ** rng.random((DRAWN, 1))
    return 0.3 * np.sqrt(rate) + np.exp(-rate * np.arange(1, 31))


def _noise_first(rng: np.random.Generator) -> np.ndarray:
    """No point learns anything in the first four of its ten reports."""
    learnt = rng.random((DRAWN, 1)) * np.linspace(-0.5, 1, 10).clip(0)
    return 1 - learnt + rng.normal(0, 0.02, learnt.shape)


HARD = {"slow starters win": _slow_starters, "first reports are noise": _noise_first}
KINDS = (*tasks.SUITES, *HARD)


def pools(data: Path, kind: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield the name and the curves of each task of one of the `KINDS`. `HARD` needs no data."""
    rng = np.random.default_rng(0)
    if kind in HARD:
        yield kind, list(HARD[kind](rng))
        return
    for task in tasks.load(data, kind):
        if isinstance(task, tasks.LcBench):
            units = rng.random((DRAWN, len(task.space.dimensions)))
            yield task.name, [task.curve(task.space.from_unit(unit))[0] for unit in units]
        else:
            yield task.name, task.losses
