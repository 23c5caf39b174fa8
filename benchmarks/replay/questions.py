"""What a sweep can be asked beyond its best score, and the regret of its answer so far."""

import random
from typing import Any, Protocol

import numpy as np
from benchmarks.replay.tasks import LcBench, Pool

from sweep.record.state import SweepState
from sweep.trial.messages import Assignment

FOLDS = 5
# Standard deviations, as shares of the way from the median loss to the top one.
FOLD_EFFECT, FOLD_NOISE = 0.3, 0.15


class Question(Protocol):
    options: dict[str, Any]  # under `sweep`

    def measure(
        self, work: Assignment, step: int, loss: float, pace: float
    ) -> dict[str, float]: ...

    def regret(self, state: SweepState) -> float: ...


class _Paced:
    def __init__(self, task: LcBench) -> None:
        self._losses, self._paces = task.sample[0], task.sample[1] / task.steps

    def measure(self, work: Assignment, step: int, loss: float, pace: float) -> dict[str, float]:
        return {"loss": loss, "pace": pace}


class Front(_Paced):
    """Accuracy against seconds for an epoch. The regret is the share of hypervolume missed."""

    def __init__(self, task: LcBench, seed: int) -> None:
        super().__init__(task)
        self.options = {"metric": ["loss", "pace"], "direction": ["min", "min"]}
        self._corner = np.median(self._losses), np.median(self._paces)
        self._whole = self._volume(np.column_stack([self._losses, self._paces]))

    def regret(self, state: SweepState) -> float:
        points = [point.losses for point in state.study.front_points()]
        return 1 - self._volume(np.reshape(points, (-1, 2))) / self._whole

    def _volume(self, points: np.ndarray) -> float:
        gains = (self._corner - points[np.argsort(points[:, 0])]).clip(0)
        return float(gains[:, 0] @ np.diff(np.maximum.accumulate(gains[:, 1]), prepend=0))


class Limit(_Paced):
    """Accuracy under a limit on the seconds for an epoch, which a quarter of the space meets."""

    def __init__(self, task: LcBench, seed: int) -> None:
        super().__init__(task)
        limit = float(np.quantile(self._paces, 0.25))
        self.options = {"metric": "loss", "constraints": [f"pace <= {limit!r}"]}
        feasible = self._losses[self._paces <= limit]
        self._top, self._median = float(feasible.min()), float(np.median(feasible))

    def regret(self, state: SweepState) -> float:
        best = state.best
        return min((best.score - self._top) / (self._median - self._top), 1) if best else 1


class Folds:
    """The mean over folds. Each shifts all scores, and each point's by an amount of its own.

    The regret is that of the winner's loss without either.
    """

    def __init__(self, task: LcBench, seed: int) -> None:
        self.options = {"metric": "loss", "repeats": FOLDS, "repeat_key": "fold"}
        self._task, self._seed, self._true = task, seed, dict[int, float]()
        self._top, self._unit = task.reference[0], task.reference[1] - task.reference[0]

    def measure(self, work: Assignment, step: int, loss: float, pace: float) -> dict[str, float]:
        shared = random.Random(f"{self._seed} {work.params['fold']}").gauss(0, FOLD_EFFECT)
        own = random.Random(f"{self._seed} {sorted(work.params.items())}").gauss(0, FOLD_NOISE)
        return {"loss": loss + (shared + own) * self._unit}

    def regret(self, state: SweepState) -> float:
        if not (best := state.best):
            return 1
        if best.number not in self._true:
            self._true[best.number] = float(self._task.curve(best.params)[0].min())
        return min((self._true[best.number] - self._top) / self._unit, 1)


class Seeds:
    """The mean over half of the recorded seeds. The regret is that of the mean over all ten."""

    def __init__(self, task: Pool, seed: int) -> None:
        self.options = {"metric": "loss", "repeats": FOLDS, "repeat_key": "fold"}
        self.options["equal_repeats"] = True  # as of a point that never learns
        self._task, self._order = (
            task,
            random.Random(seed).sample(range(task.seeds.shape[1]), FOLDS),
        )
        scores = np.fmin.reduce(task.seeds, axis=2).mean(1)
        top, median = np.nanmin(scores), np.nanmedian(scores)
        self._regrets = np.fmin((scores - top) / (median - top), 1)

    def measure(self, work: Assignment, step: int, loss: float, pace: float) -> dict[str, float]:
        row, seed = self._task.row(work.params), self._order[work.params["fold"]]
        return {"loss": float(self._task.seeds[row, seed, step - 1])}

    def regret(self, state: SweepState) -> float:
        return float(self._regrets[self._task.row(state.best.params)]) if state.best else 1


QUESTIONS = {"front": Front, "limit": Limit, "folds": Folds, "seeds": Seeds}
REPEATED = ("folds", "seeds")
