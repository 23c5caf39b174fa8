"""Time between trials and per report, in both modes, beside stock Ray Tune.

python benchmarks/overhead.py [--trials 5]
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from workloads import notes, run_sweep, stock_tune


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
        scaling_config=ray.train.ScalingConfig(num_workers=1),
        run_config=ray.train.RunConfig(name=f"train-{os.getpid()}", storage_path=storage),
    ).fit()


def run_stock(folder: Path, mode: str, trials: int) -> str:
    from lightning_trial import stock_single
    from ray import tune

    with stock_tune(folder, cpus=2) as (log, run_config):
        tune.Tuner(
            stock_single if mode == "single" else stock_torch_trainer,
            param_space={"log": log},
            tune_config=tune.TuneConfig(
                num_samples=trials, max_concurrent_trials=1, reuse_actors=False
            ),
            run_config=run_config,
        ).fit()
    return log


def measure(log: str, trials: int) -> tuple[float, float]:
    firsts, ends = notes(log, "first line"), notes(log, "end")
    if len(ends) != trials or len({line["pid"] for line in firsts}) != trials:
        raise SystemExit(f"Not {trials} whole trials in a process each: see {log}")
    gaps = [first["time"] - end["time"] for end, first in zip(ends, firsts[1:], strict=False)]
    return median(gaps), median(end["report"] for end in ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    print("| Mode | Gap | Stock gap | Ratio | A report | Stock report |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        for mode in ("single", "torch_trainer"):
            log = run_sweep(
                Path(name),
                task="lightning_trial.ours",
                mode=mode,
                searcher="random",
                pruner="none",
                x=0,
                space={"x": "interval(0, 1)"},
                resources={"cpus": 1},
                sweep={"trials": trials, "concurrency": 1},
            )
            gap, report = measure(log, trials)
            stock_gap, stock_report = measure(run_stock(Path(name), mode, trials), trials)
            print(
                f"| `{mode}` | {gap:.2f} s | {stock_gap:.2f} s | {gap / stock_gap:.2f} "
                f"| {report * 1000:.0f} ms | {stock_report * 1000:.0f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main()
