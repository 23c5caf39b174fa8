"""Replay searchers over recorded curves: python -m benchmarks.replay DATA"""

import argparse
import hashlib
import json
import sys
import warnings
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.replay import figures, tasks
from benchmarks.replay.peers import PEERS
from benchmarks.replay.simulate import Run, simulate

import sweep

OURS = ["random", "tpe", "gp", "hebo"]
NEEDS = {"stock-hebo": "hebo", "hebo": "hebo", "syne-cqr": "syne_tune"}


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds lcbench/ and taskset/")
    parser.add_argument("--suite", choices=["lcbench", "taskset"], default="lcbench")
    parser.add_argument(
        "--searchers",
        nargs="+",
        default=[*PEERS, *OURS],
        choices=[*PEERS, *OURS, "gp-untimed", "hebo-untimed"],
        help="-untimed: not told what trials cost, as in a sweep without sweep.max_time",
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", type=int, help="only the first so many")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--budget", type=float, default=6.0, help="in median full trainings")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / ".cache")
    parser.add_argument("--plot", type=Path, help="write regret over time to this image")
    args = parser.parse_args(argv)
    if not (args.data / args.suite).is_dir():
        parser.error(f"{args.data} has no folder {args.suite}; see docs/search-benchmark.md")
    if min(args.seeds, args.workers, args.budget, 1 if args.tasks is None else args.tasks) <= 0:
        parser.error("--seeds, --tasks, --workers and --budget must be above zero")
    needs = [NEEDS[name] for name in args.searchers if name in NEEDS]
    needs += ["onnxruntime"] * (args.suite == "lcbench") + ["matplotlib"] * bool(args.plot)
    if missing := sorted({module for module in needs if not find_spec(module)}):
        parser.error(f"{', '.join(missing)} not installed; see benchmarks/requirements.txt")
    return args


def run_once(args: argparse.Namespace, name: str, task: tasks.Task, seed: int) -> Run:
    """Runs are kept on disk; ours only for as long as the deciding source stays the same."""
    folder = args.cache / "replay" / (name if name in PEERS else f"{name}-{source_digest()}")
    path = folder / f"{task.name}-{seed}-{args.workers}-{args.budget:g}.json"
    if path.exists():
        return Run(**json.loads(path.read_text()))
    print(f"{name} on {task.name}, seed {seed}", file=sys.stderr)
    sweep_of = partial(simulate, task, args.workers, args.budget, seed)
    if name in PEERS:
        with warnings.catch_warnings(action="ignore"):
            peer = PEERS[name](name, task.space, seed, args.workers)
            run = sweep_of(make_scheduler=lambda job, record: peer)
    else:
        run = sweep_of(name.removesuffix("-untimed"), timed=not name.endswith("-untimed"))
    folder.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_text(json.dumps(asdict(run)))
    path.with_suffix(".part").replace(path)
    return run


def source_digest() -> str:
    root, parts = Path(sweep.__file__).parent, ("search/*", "schedule/*", "engine/*", "objective")
    sources = sorted(path for part in parts for path in root.glob(f"{part}.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def main(argv: list[str] | None = None) -> None:
    args = arguments(argv)
    chosen = tasks.load(args.data, args.suite)[: args.tasks]
    results: figures.Results = {name: [] for name in args.searchers}
    for seed in range(args.seeds):
        for index, task in enumerate(chosen):
            for name, runs in results.items():
                # A seed of its own for each task, or all would share their first random points.
                runs.append(run_once(args, name, task, 1000 * seed + index))
    peers = sorted((n for n in results if n in PEERS), key=lambda n: figures.final(results[n])[0])
    baselines = [name for name in peers[::-1] if name in ("stock-hebo", peers[0])]
    print(figures.table(results, baselines, args.budget))
    if args.plot:
        figures.plot(results, args.budget, args.plot)


if __name__ == "__main__":
    main()
