"""Replay sweeps that learn from earlier ones: python -m benchmarks.replay.transfer DATA"""

import argparse
import contextlib
import io
import logging
import random
import zlib
from copy import copy
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np
from benchmarks.replay import figures, tasks
from benchmarks.replay.peers import Peer, domains
from benchmarks.replay.simulate import Run, simulate
from benchmarks.replay.tasks import Pool, Task

from sweep.config.job import Job
from sweep.driver.warm_start import warm_start
from sweep.record import events as ev
from sweep.record.state import SweepState
from sweep.search.base import Params

TRIALS = 30
SHOWN = 5, 10, 15, TRIALS
# By row: who searches, how many earlier sweeps there are, and what was done to their scores.
ROWS = {
    "cold": ("gp-unpruned", 0, None),
    "gp-1": ("gp-unpruned", 1, None),
    "gp-3": ("gp-unpruned", 3, None),
    "gp-reversed": ("gp-unpruned", 1, "reversed"),
    "gp-noise": ("gp-unpruned", 1, "noise"),
    **{f"{peer}-{n}": (peer, n, None) for peer in ("zero-shot", "bounding-box") for n in (1, 3)},
}
TIMED_ROWS = {"cold": ("adaptive", 0, None)} | {
    f"adaptive-{n}": ("adaptive", n, None) for n in (1, 3)
}
_WORKERS = 4  # with a budget of time
_BOX_POINTS = 5  # with its default, the box around one sweep's best is a single point


class SyneTransfer(Peer):
    """Syne Tune's zero-shot method, or its bounding box around its random search."""

    def __init__(self, name: str, task: Task, seed: int, earlier: list[SweepState]) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer.baselines import RandomSearch
        from syne_tune.optimizer.schedulers.transfer_learning import bounding_box, zero_shot

        super().__init__()
        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        np.random.seed(seed)
        space = domains(task.space, config_space, integer_end=0)
        known = {str(at): _evaluations(state, task, space) for at, state in enumerate(earlier)}
        shared = {"metric": "loss", "transfer_learning_evaluations": known, "random_seed": seed}
        if name == "zero-shot":
            # Its surrogates need the same candidates for all sweeps. Its own draw fails in 0.16.
            units = np.random.random((min(5 ** len(space), 10_000), len(space)))
            candidates = cycle(map(task.space.from_unit, units))

            class ZeroShot(zero_shot.ZeroShotTransfer):
                def _sample_random_config(self, space: dict) -> Params:
                    return next(candidates)

            self._next = ZeroShot(space, use_surrogates=True, **shared).get_config
            return
        with contextlib.redirect_stdout(io.StringIO()):
            box = bounding_box.BoundingBox(
                lambda space, metric, *_: RandomSearch(space, [metric], random_seed=seed),
                space,
                num_hyperparameters_per_task=-(-_BOX_POINTS // len(earlier)),
                **shared,
            )
        self._next = lambda: (found := box.suggest()) and found.config

    def suggest(self, number: int) -> Params | None:
        return self._next()


def _evaluations(state: SweepState, task: Task, space: dict):
    """Give a sweep's results as Syne Tune takes them: finite, and with all of this space's keys."""
    import pandas as pd
    from syne_tune.optimizer.schedulers.transfer_learning.transfer_learning_task_evaluation import (
        TransferLearningTaskEvaluations,
    )

    worst, middle = state.study.ranking()[-1].score, [0.5] * len(space)
    held = ({k: v for k, v in t.params.items() if task.space.holds(k, v)} for t in state.trials)
    points = pd.DataFrame([task.space.from_unit(middle, params) for params in held])
    losses = np.array([trial.score if trial.can_win else worst for trial in state.trials])
    return TransferLearningTaskEvaluations(space, points, ["loss"], losses.reshape(-1, 1, 1, 1))


def whole(task: Task, spoilt: str | None = None, seed: int = 0) -> Task:
    """Make a task whose trainings all take one unit of time, and report only their best loss."""
    rng = random.Random(seed)

    def curve(params: Params) -> tuple[np.ndarray, np.ndarray]:
        losses = task.curve(params)[0]
        best = np.min(losses, where=np.isfinite(losses), initial=np.inf)
        loss = {None: best, "reversed": -best, "noise": rng.random()}[spoilt]
        return np.array([loss]), np.array([task.reference[2]])

    made = copy(task)
    made.curve, made.reference = curve, task.reference
    return made


def _opening(task: Task, earlier: list[SweepState], job: Job) -> list[ev.Event]:
    """Warm-start a job as the driver does. In a pool, a leader gives way to the nearest point."""
    states = {str(at): state for at, state in enumerate(earlier)}
    events, used = warm_start(job, states, {task.name: "other code"}, {}, 0.0).events, []
    for event in events if isinstance(task, Pool) else ():
        if isinstance(event, ev.TrialCreated):
            event.params = task.nearest(event.params, used)
            used.append(event.params)
    return events


def replay(
    chosen: list[Task], sources: list[Task], rows: dict, seeds: int, budget: float | None
) -> figures.Results:
    """Run each row on each task. Its earlier sweeps are cold ones of other tasks, drawn by lot."""

    def run(task: Task, who: str, seed: int, earlier: list[SweepState], spoilt: str | None = None):
        seed, ended = zlib.crc32(f"{task.name} {seed}".encode()) % 2**31, []
        limits = (task, _WORKERS, budget) if budget else (whole(task, spoilt, seed), 1, None)
        sweep = partial(simulate, *limits, seed, trials=None if budget else TRIALS)
        if who in ("zero-shot", "bounding-box"):
            return sweep(peer=SyneTransfer(who, task, seed, earlier)), None
        opening = partial(_opening, task, earlier)
        return sweep(who, opening=opening, ended=ended.append), ended[0]

    @cache
    def cold(task: Task, seed: int, spoilt: str | None) -> tuple[Run, SweepState]:
        return run(task, rows["cold"][0], seed, [], spoilt)

    results: figures.Results = {name: [] for name in rows}
    for seed in range(seeds):
        for task in chosen:
            others = [other for other in sources if other is not task]
            random.Random(f"{task.name} {seed}").shuffle(others)
            for name, (who, count, spoilt) in rows.items():
                earlier = [cold(other, seed, spoilt)[1] for other in others[:count]]
                found, _ = run(task, who, seed, earlier) if earlier else cold(task, seed, None)
                results[name].append(replace(found, task=task.name))
    return results


def table(results: figures.Results) -> str:
    """Give each row's regret after some trials, and how it compares with the cold sweeps'."""

    def regrets(runs: list[Run]) -> np.ndarray:
        by_trial = [replace(run, times=run.spent) for run in runs]
        return np.minimum(figures.regrets(by_trial, np.array(SHOWN) * 1.01), 1)

    def cell(values: np.ndarray) -> str:
        return "{:.3f} ± {:.3f}".format(*figures.with_error(values))

    head = ["Searcher", "Runs", *(f"Regret of {n}" for n in SHOWN), "Less cold's", "Speed-up"]
    rows, cold = [head, ["---"] * len(head)], results["cold"]
    for name, runs in results.items():
        compared = ["", "1"]
        if name != "cold":
            compared = [
                cell((regrets(runs) - regrets(cold))[:, -1]),
                figures.ratio(runs, cold, None),
            ]
        rows.append([name, str(len(runs)), *map(cell, regrets(runs).T), *compared])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.replay.transfer", description=__doc__
    )
    parser.add_argument("data", type=Path, help="the folder that holds a folder for each suite")
    parser.add_argument("--suite", choices=("lcbench", "deberta", "arlbench"), default="lcbench")
    parser.add_argument("--timed", action="store_true", help="adaptive, with a budget of time")
    parser.add_argument("--rows", nargs="+", choices=ROWS | TIMED_ROWS, help="besides cold")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", metavar="ID,ID", help="these tasks: any of LCBench's 34")
    args = parser.parse_args(argv)
    suite = "opda" if args.suite == "deberta" else args.suite
    if not (args.data / suite).is_dir():
        parser.error(f"{args.data} has no folder {suite}; see docs/search-benchmark.md")
    try:
        chosen = sources = tasks.load(args.data, suite, args.only and args.only.split(","))
    except KeyError as error:
        parser.error(f"--only: {suite} has no task {error}")
    if args.suite == "deberta":
        sources, chosen = chosen[:1], chosen[1:2]
    most = len(sources) - (chosen is sources)
    rows = {
        name: row
        for name, row in (TIMED_ROWS if args.timed else ROWS).items()
        if row[1] <= most and name in ("cold", *(args.rows or [name]))
    }
    if any(name.startswith(("zero", "bounding")) for name in rows) and not find_spec("xgboost"):
        parser.error("Syne Tune's rows need xgboost; see benchmarks/requirements.txt")
    budget = tasks.SUITES[suite] if args.timed else None
    results = replay(chosen, sources, rows, args.seeds, budget)
    print(figures.table(results, ["cold"], budget) if budget else table(results))


if __name__ == "__main__":
    main()
