"""The time to a sweep's first step, between trials and for a report, beside stock Ray Tune.

python benchmarks/overhead.py [--trials 5] [--no-stock]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from workloads import HERE, notes, stock_tune

WORKERS = {"single": 1, "torch_trainer": 2}


def cache_bytecode(folder: Path) -> None:
    """Let no process compile what it imports, as none does after a `pip install`.

    Compiling would slow the import of torch far more than Ray's start, and so flatter the ratios.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    run_ours(folder / "warm-up", "torch_trainer", 1)


def import_seconds() -> float:
    """Time an import of torch and Lightning, from the command on and without Python's exit."""
    program = "import os, torch, pytorch_lightning; os._exit(0)"
    times = []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", program], check=True)
        times.append(time.perf_counter() - started)
    return median(times)


def run_ours(folder: Path, mode: str, trials: int) -> tuple[str, float]:
    """Run the command, and give its side log and the time to its first step."""
    folder.mkdir(exist_ok=True)
    log, started = str(folder / f"{mode}.jsonl"), time.time()
    command = [sys.executable, "-m", "sweep", "task=lightning_trial.ours", "pruner=none"]
    command += [f"mode={mode}", f"resources.workers={WORKERS[mode]}", "resources.cpus=1"]
    command += [f"+log={log}", f"+trials={trials}", "+x=interval(0,1)", "searcher=random"]
    command += [f"sweep.trials={trials + 1}", "sweep.concurrency=1", f"sweep.dir={folder / mode}"]
    command += ["resources.gpus=0"]
    subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.DEVNULL)
    return log, notes(log, "epoch")[0]["time"] - started


def stock_torch_trainer(config: dict[str, Any]) -> None:
    import ray.train
    from ray.train.torch import TorchTrainer

    def work(config: dict[str, Any]) -> None:  # only the worker imports Lightning
        from lightning_trial import stock_worker

        stock_worker(config)

    storage = os.path.dirname(config["log"])
    TorchTrainer(
        work,
        train_loop_config=config,
        scaling_config=ray.train.ScalingConfig(num_workers=WORKERS["torch_trainer"]),
        run_config=ray.train.RunConfig(name=f"train-{os.getpid()}", storage_path=storage),
    ).fit()


def run_stock(folder: Path, mode: str, trials: int) -> str:
    from lightning_trial import stock_single
    from ray import tune

    with stock_tune(folder, cpus=3) as (log, run_config):
        tune.Tuner(
            stock_single if mode == "single" else stock_torch_trainer,
            param_space={
                "log": log,
                "trials": trials,
                "number": tune.grid_search(range(trials + 1)),
            },
            tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=False),
            run_config=run_config,
        ).fit()
    return log


def measure(log: str, trials: int) -> tuple[float, float]:
    """Give the gap between two fits, and the time of a report in the trial after them."""
    firsts, ends = notes(log, "epoch"), notes(log, "validated")
    if len(ends) != trials or len({line["pid"] for line in firsts}) != trials:
        raise SystemExit(f"Not {trials} whole trials in a process each: see {log}")
    gaps = [first["time"] - end["time"] for end, first in zip(ends, firsts[1:], strict=False)]
    return median(gaps), notes(log, "reported")[0]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--no-stock", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        cache_bytecode(Path(name))
        unit = import_seconds()
        print(f"An import: {unit:.1f} s")
        for mode in WORKERS:
            log, first = run_ours(Path(name), mode, options.trials)
            gap, report = measure(log, options.trials)
            print(
                f"{mode}: first step {first:.1f} s ({first / unit:.2f} imports), gap {gap:.2f} s "
                f"({gap / unit:.2f} imports), a report {report * 1000:.0f} ms",
                flush=True,
            )
            if not options.no_stock:
                stock, report = measure(run_stock(Path(name), mode, options.trials), options.trials)
                print(
                    f"  stock: gap {stock:.2f} s (ours is {gap / stock:.2f} of it), a report "
                    f"{report * 1000:.0f} ms",
                    flush=True,
                )


if __name__ == "__main__":
    main()
