"""Replay searchers over recorded curves: python -m benchmarks.replay DATA"""

import argparse
import hashlib
import json
import sys
import warnings
import zlib
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.replay import figures, lost_best, tasks
from benchmarks.replay.peers import ASKED_PEERS, PEERS, AskedOptuna
from benchmarks.replay.questions import FOLDS, QUESTIONS, REPEATED
from benchmarks.replay.simulate import OURS, UNTIMED, Run, simulate
from threadpoolctl import threadpool_limits

import sweep

NEEDS = {"stock-hebo": "hebo", "hebo": "hebo"} | {n: "syne_tune" for n in PEERS if "syne" in n}
ANY_PEER = dict.fromkeys([*PEERS, *ASKED_PEERS])
OLDER_SYNE = ("syne-mobster", "syne-hypertune")  # see requirements.txt


def arguments(argv: list[str] | None) -> tuple[argparse.Namespace, list[tasks.Task]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds a folder for each suite")
    parser.add_argument("--suite", choices=tasks.SUITES, help="lcbench; with --lost-best, all")
    parser.add_argument("--lost-best", action="store_true", help="how often pruning loses the best")
    parser.add_argument("--no-progress", action="store_true", help="our trials report none")
    parser.add_argument("--question", choices=QUESTIONS, help="ask more than the best score")
    parser.add_argument(
        "--searchers", nargs="+", choices=[*ANY_PEER, *OURS, f"gp{UNTIMED}", f"hebo{UNTIMED}"]
    )
    parser.add_argument("--seeds", type=int, help="3; with --lost-best, 200 sweeps a cell")
    parser.add_argument("--tasks", type=int, help="only the first so many")
    parser.add_argument("--only", metavar="ID,ID", help="these tasks: any of LCBench's 34")
    parser.add_argument("--workers", type=int, help="4; with --lost-best, 1 and 4")
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--budget", type=float, help="of time, in median full trainings")
    limit.add_argument("--trials", type=int, help="a budget of trials, and none of time")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / ".cache")
    parser.add_argument("--plot", type=Path, help="write regret over time to this image")
    parser.add_argument("--json", type=Path, help="write each run's reports to this file")
    args = parser.parse_args(argv)
    asked_of = "arlbench" if args.question == "seeds" else "lcbench"
    usual_kinds = list(tasks.SUITES) if args.lost_best else [asked_of]
    args.kinds = [args.suite] if args.suite else usual_kinds
    for kind in args.kinds:
        if kind not in tasks.HARD and not (args.data / kind).is_dir():
            parser.error(f"{args.data} has no folder {kind}; see docs/search-benchmark.md")
    for name in ("seeds", "tasks", "workers", "budget", "trials"):
        if (value := getattr(args, name)) is not None and value <= 0:
            parser.error(f"--{name} must be above zero")
    if args.lost_best:
        return args, []
    args.suite, args.seeds, args.workers = args.kinds[0], args.seeds or 3, args.workers or 4
    if args.plot and args.trials:
        parser.error("--plot needs a budget of time: drop --trials")
    if args.question and (args.suite != asked_of or args.trials):
        parser.error(f"--question {args.question} needs --suite {asked_of} and a budget of time")
    peers = ASKED_PEERS if args.question else PEERS
    usual = ("optuna-tpe", "optuna-gp", "gp", "adaptive") if args.question else (*PEERS, *OURS)
    args.searchers = args.searchers or [name for name in usual if name not in OLDER_SYNE]
    if unfit := [name for name in args.searchers if name in ANY_PEER and name not in peers]:
        parser.error(f"{unfit[0]} runs only {'without' if args.question else 'with'} --question")
    usual_budget = tasks.SUITES[args.suite] * (FOLDS if args.question in REPEATED else 1)
    args.budget = None if args.trials else args.budget or usual_budget
    needs = [NEEDS[name] for name in args.searchers if name in NEEDS]
    needs += ["onnxruntime"] * (args.suite == "lcbench") + ["matplotlib"] * bool(args.plot)
    if missing := sorted({module for module in needs if not find_spec(module)}):
        parser.error(f"{', '.join(missing)} not installed; see benchmarks/requirements.txt")
    try:
        only = args.only and [name.strip() for name in args.only.split(",")]
        return args, tasks.load(args.data, args.suite, only)[: args.tasks]
    except KeyError as error:
        parser.error(f"--only: {args.suite} has no task {error}")


def run_once(args: argparse.Namespace, name: str, task: tasks.Task, seed: int) -> Run:
    """Runs are kept on disk; ours only for as long as the deciding source stays the same."""
    folder = args.cache / (args.question or "replay")
    folder /= name if name in ANY_PEER else f"{name}-{source_digest()}"
    limit = f"{args.trials}trials" if args.trials else f"{args.budget:g}units"
    limit += "-no-progress" * (args.no_progress and name not in ANY_PEER)
    path = folder / f"{task.name}-{seed}-{args.workers}-{limit}.json"
    if path.exists():
        return Run(**json.loads(path.read_text()))
    print(f"{name} on {task.name}, seed {seed}", file=sys.stderr)
    # A seed of its own for each task, or all would share their first random points.
    seed = zlib.crc32(f"{task.name} {seed}".encode()) % 2**31
    question = QUESTIONS[args.question](task, seed) if args.question else None
    sweep_of = partial(
        simulate, task, args.workers, args.budget, seed, trials=args.trials, question=question
    )
    if name in ANY_PEER:
        with warnings.catch_warnings(action="ignore"):
            make = partial(AskedOptuna, options=question.options) if question else PEERS[name]
            peer = make(name, task, seed, args.workers)
            with threadpool_limits(1):
                run = sweep_of(peer=peer)
    else:
        run = sweep_of(name, progress=not args.no_progress)
    folder.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_text(json.dumps(asdict(run)))
    path.with_suffix(".part").replace(path)
    return run


def source_digest() -> str:
    root, parts = Path(sweep.__file__).parent, ("search", "policy", "engine", "study")
    sources = sorted(path for part in parts for path in root.glob(f"{part}/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def main(argv: list[str] | None = None) -> None:
    args, chosen = arguments(argv)
    if args.lost_best:
        workers = [args.workers] if args.workers else [1, 4]
        sizes = args.seeds or 200, args.trials or 20
        for line in lost_best.table(args.data, args.kinds, workers, *sizes, not args.no_progress):
            print(line, flush=True)
        return
    results: figures.Results = {name: [] for name in args.searchers}
    reports = []
    for seed in range(args.seeds):
        for task in chosen:
            for name, runs in results.items():
                runs.append(run := replace(run_once(args, name, task, seed), task=task.name))
                about = {"searcher": name, "task": task.name, "seed": seed}
                reports.append(about | {"seconds": run.seconds, "losses": run.losses})
    peers = sorted(results.keys() & ANY_PEER, key=lambda n: figures.final(results[n])[0])
    baselines = [name for name in peers[::-1] if name in ("stock-hebo", peers[0])]
    baselines += ["gp-unpruned"] * ("gp-unpruned" in results and args.question in REPEATED)
    print(figures.table(results, baselines, args.budget))
    if args.plot:
        figures.plot(results, args.budget, args.plot)
    if args.json:
        args.json.write_text(json.dumps(reports))


if __name__ == "__main__":
    main()
