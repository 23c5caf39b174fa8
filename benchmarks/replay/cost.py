"""CPU seconds for one suggestion in 10 dimensions: python -m benchmarks.replay.cost"""

import statistics
import time
from dataclasses import replace

import numpy as np
from benchmarks.replay.simulate import ASHA

from sweep.config.settings import SearcherSettings
from sweep.search.base import Observation, Params
from sweep.search.planner import Planner
from sweep.search.plans import Question
from sweep.search.registry import BUILT_IN, make_searcher
from sweep.space import Space, parse_space

SIZES = (200, 2_000, 10_000)


def observe(params: Params, number: int) -> Observation:
    final = sum((value - 0.3) ** 2 for value in params.values())
    steps = list(range(1, 1 + (50 if number % 10 == 0 else 2)))
    status = "completed" if len(steps) == 50 else "pruned"
    return Observation(params, status, steps, [final + 1 / step for step in steps], len(steps))


def measure(name: str, space: Space, history: list[Observation]) -> float:
    """The median of five suggestions, after one that loads libraries and reads the history."""
    searcher, seconds = make_searcher(SearcherSettings(name), space, 0, ASHA), []
    for _ in range(6):
        before = time.process_time()
        params = searcher.suggest(history)
        seconds.append(time.process_time() - before)
        history = [*history, Observation(params)]
    return statistics.median(seconds[1:])


def measure_adaptive(space: Space, history: list[Observation]) -> list[float]:
    """Time 20 plans, with four trials running and 16 paused. Some of them fit the kernel anew."""
    planner, seconds = Planner(make_searcher(SearcherSettings("gp"), space, 0, ASHA), 0), []
    unfinished = [at for at, seen in enumerate(history) if seen.status == "pruned"][-20:]
    changes = dict(enumerate(history))
    changes |= {at: replace(history[at], status="running") for at in unfinished}
    for _ in range(21):
        before = time.process_time()
        planner.ask(Question(changes, unfinished[4:], [2, 6, 18], 50, 0.25, 1e4, 0.5, True))
        seconds.append(time.process_time() - before)
        changes = {}
    return seconds[1:]


def main() -> None:
    smooth = parse_space({f"x{i}": "interval(0, 1)" for i in range(10)})
    stepped = parse_space({f"x{i}": "range(0, 1, 0.1)" for i in range(10)})
    rows = np.random.default_rng(0).random((max(SIZES), 10))
    histories = {
        id(space): [observe(space.from_unit(row), number) for number, row in enumerate(rows)]
        for space in (smooth, stepped)
    }
    print("| Searcher |", " | ".join(f"{size:,} trials" for size in SIZES), "|")
    print("| --- " * (1 + len(SIZES)) + "|")
    for name in BUILT_IN:
        space = stepped if name == "grid" else smooth
        costs = [measure(name, space, histories[id(space)][:size]) for size in SIZES]
        print(f"| {name} |", " | ".join(f"{cost:.4f}" for cost in costs), "|", flush=True)
    plans = [measure_adaptive(smooth, histories[id(smooth)][:size]) for size in SIZES]
    for name, pick in ("median", statistics.median), ("slowest", max):
        print(f"| adaptive, {name} |", " | ".join(f"{pick(each):.4f}" for each in plans), "|")


if __name__ == "__main__":
    main()
