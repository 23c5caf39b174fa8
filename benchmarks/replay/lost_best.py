"""How often pruning loses the best of a sweep's own points, and what it saves."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.replay import pools
from benchmarks.replay.plain import Script, run_sweep
from benchmarks.replay.tasks import HARD

from sweep.trial.messages import Step

TOLERANCE = 0.05  # of the way from a task's median score to its top one
RULES = {"default": {}, "textbook": {"grace": 1}}


def replay(
    curves: list[np.ndarray], workers: int, pruner: dict, progress: bool = True
) -> tuple[float, float]:
    """Sweep over these curves. Gives the winner's loss, and the share of the steps that ran."""
    unused = iter(curves)
    config = {"searcher": "random", "space": {"x": "interval(0, 1)"}, "pruner": pruner}
    config["sweep"] = {"metric": "loss", "trials": len(curves)}
    state = run_sweep(config, lambda work: script(next(unused), progress), workers)
    steps = sum(len(trial.reports) for trial in state.trials)
    return state.best.score, steps / sum(map(unpruned_steps, curves))


def script(curve: np.ndarray, progress: bool) -> Script:
    """Each report has a checkpoint, so its own value counts, and no running mean."""
    for step, loss in enumerate(curve.tolist(), 1):
        share = step / len(curve) if progress else None
        metrics = {"loss": loss if np.isfinite(loss) else None}
        yield Step(step, metrics, f"step{step}", share == 1, progress=share, size=(1, 1))


def score(curve: np.ndarray) -> float:
    """A trial that diverges cannot win, pruned or not."""
    return curve.min() if np.isfinite(curve).all() else np.inf


def unpruned_steps(curve: np.ndarray) -> int:
    return len(curve) if np.isfinite(curve).all() else np.isfinite(curve).argmin() + 1


def tolerance(curves: list[np.ndarray]) -> float:
    scores = [each for each in map(score, curves) if each < np.inf]
    return TOLERANCE * (np.median(scores) - min(scores))


def measure(
    tasks: list[list[np.ndarray]], sweeps: int, trials: int, *how: object
) -> tuple[float, float]:
    """Give the share of sweeps that lose their best point, and their mean cost."""
    rng, rows, tolerances = random.Random(2), [], list(map(tolerance, tasks))
    for number in range(sweeps):
        curves = rng.sample(tasks[number % len(tasks)], trials)
        winner, cost = replay(curves, *how)
        rows.append((winner - min(map(score, curves)) > tolerances[number % len(tasks)], cost))
    return tuple(np.mean(rows, 0))


def table(
    data: Path, kinds: list[str], workers: list[int], sweeps: int, trials: int, progress: bool
) -> Iterator[str]:
    """Give the lines of a table as they are measured."""
    columns = [(name, count) for name in RULES for count in workers]
    yield _line("Curves", [f"{name}, {count} at once" for name, count in columns])
    yield _line("---", ["---"] * len(columns))
    recorded = []
    for kind in kinds:
        tasks = [curves for _, curves in pools.pools(data, kind)]
        row = [measure(tasks, sweeps, trials, n, RULES[name], progress) for name, n in columns]
        yield _figures(kind, row)
        recorded += [row] * (kind not in HARD)
    if len(recorded) > 1:
        yield _figures("mean of the recorded", np.mean(recorded, 0))


def _figures(name: str, row: list[tuple[float, float]]) -> str:
    return _line(name, [f"{lost:.1%}, {cost:.2f}" for lost, cost in row])


def _line(name: str, cells: list[str]) -> str:
    return f"| {name} | {' | '.join(cells)} |"
