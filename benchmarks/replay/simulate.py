"""One sweep in simulated time. Thinking is free, but measured."""

import heapq
import math
import time
from dataclasses import dataclass, field

from benchmarks.replay.tasks import STEPS, Task

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.search.base import Observation, Params
from sweep.search.pruners import make_pruner
from sweep.search.registry import make_searcher
from sweep.space import Space

ASHA = PrunerSettings(grace=2, factor=3, max_steps=STEPS)


class Method:
    """A way to choose trials, under the product's ASHA unless it brings its own."""

    timed = True  # whether trials carry their seconds, as they do under sweep.max_time

    def __init__(self) -> None:
        self._pruner = make_pruner(ASHA)

    def suggest(self, history: list[Observation]) -> Params | None:
        """The next point, or None to leave the worker idle until a trial ends."""
        raise NotImplementedError

    def should_stop(self, number: int, trial: Observation) -> bool:
        self._pruner.record(number, trial.steps[-1], trial.losses[-1])
        return self._pruner.should_stop(number, trial.steps[-1])

    def finish(self, number: int, trial: Observation) -> None:
        pass


class Ours(Method):
    def __init__(self, name: str, space: Space, seed: int, workers: int) -> None:
        super().__init__()
        self.timed = not name.endswith("-untimed")
        settings = SearcherSettings(name.removesuffix("-untimed"))
        self._searcher = make_searcher(settings, space, seed, ASHA)

    def suggest(self, history: list[Observation]) -> Params | None:
        return self._searcher.suggest(history)


@dataclass
class Run:
    """Times are in units of the task's median full training."""

    times: list[float] = field(default_factory=list)  # at which the best so far improved
    regrets: list[float] = field(default_factory=list)
    trials: int = 0
    repeats: int = 0
    busy: float = 0.0
    thinking: float = 0.0  # CPU seconds


def simulate(task: Task, method: Method, workers: int, budget: float) -> Run:
    top, median, unit = task.reference
    run, now = Run(), 0.0
    history: list[Observation] = []
    curves, starts = [], []
    due: list[tuple[float, int]] = []  # the next report of each running trial

    def schedule(number: int) -> None:
        then = starts[number] + curves[number][1][len(history[number].steps)] / unit
        run.busy += (min(then, budget) - now) / (workers * budget)
        heapq.heappush(due, (then, number))

    def fill_idle_workers() -> None:
        while len(due) < workers:
            before = time.process_time()
            params = method.suggest(history)
            run.thinking += time.process_time() - before
            if params is None:
                return
            history.append(Observation(params))
            curves.append(task.curve(params))
            starts.append(now)
            schedule(len(history) - 1)

    fill_idle_workers()
    while due and due[0][0] <= budget:
        now, number = heapq.heappop(due)
        trial = history[number]
        loss, seconds = (float(column[len(trial.steps)]) for column in curves[number])
        if math.isfinite(loss):
            trial.steps.append(len(trial.steps) + 1)
            trial.losses.append(loss)
            trial.seconds = seconds if method.timed else None
            regret = (loss - top) / (median - top)
            if not run.regrets or regret < run.regrets[-1]:
                run.times.append(float(now))
                run.regrets.append(regret)
            stop = method.should_stop(number, trial)
            if len(trial.steps) == STEPS:
                trial.status = "completed"
            elif stop:
                trial.status = "pruned"
        else:
            trial.status = "failed"
        if trial.status == "running":
            schedule(number)
        else:
            method.finish(number, trial)
            fill_idle_workers()
    run.trials = len(history)
    run.repeats = len(history) - len({tuple(sorted(t.params.items())) for t in history})
    return run
