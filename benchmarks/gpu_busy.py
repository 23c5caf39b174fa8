"""How busy HEBO with ASHA keeps four logical GPUs on a real Ray, beside stock Ray Tune.

    python benchmarks/gpu_busy.py

Steps sleep for 2 s. Busy time is counted from the first step until the last trial starts.
"""

import math
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workloads import note, notes, run_sweep, stock_tune

GPUS, TRIALS, STEP_SECONDS, MAX_STEPS = 4, 28, 2.0, 27


def train(config: Mapping[str, Any], report: Callable[[dict[str, float]], None]) -> None:
    note(config["log"], "start")
    floor = (math.log10(config["lr"]) + 3) ** 2 / 4 + (config["dropout"] - 0.3) ** 2
    for step in range(1, MAX_STEPS + 1):
        time.sleep(STEP_SECONDS)
        note(config["log"], "step")
        report({"val/loss": floor + 1 / step})


def ours(cfg: Any) -> None:
    import sweep

    train(cfg, sweep.report)


def run_stock(folder: Path) -> str:
    from ray import tune
    from ray.tune.search.hebo import HEBOSearch

    def trial(config: Mapping[str, Any]) -> None:
        from gpu_busy import train

        train(config, tune.report)

    with stock_tune(folder, cpus=GPUS, gpus=GPUS) as (log, run_config):
        space = {"lr": tune.loguniform(1e-5, 1e-1), "dropout": tune.uniform(0, 1), "log": log}
        tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": 1}),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="val/loss",
                mode="min",
                search_alg=HEBOSearch(random_state_seed=0),
                scheduler=tune.schedulers.ASHAScheduler(
                    max_t=MAX_STEPS, grace_period=1, reduction_factor=3
                ),
                num_samples=TRIALS,
                max_concurrent_trials=GPUS,
                reuse_actors=True,
            ),
            run_config=run_config,
        ).fit()
    return log


def busy_share(log: str) -> float:
    starts = [line["time"] for line in notes(log, "start")]
    if len(starts) != TRIALS:
        raise SystemExit(f"{len(starts)} trials ran, not {TRIALS}")
    first, last = min(starts), max(starts)
    steps = (line["time"] for line in notes(log, "step"))
    busy = sum(max(0.0, min(end, last) - (end - STEP_SECONDS)) for end in steps)
    return busy / (GPUS * (last - first))


def main() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as name:
        log = run_sweep(
            Path(name),
            task="gpu_busy.ours",
            searcher="hebo",
            pruner={"name": "asha", "grace": 1, "factor": 3, "max_steps": MAX_STEPS},
            cluster={"cpus": GPUS, "gpus": GPUS},
            sweep={"trials": TRIALS},
            lr=0,
            dropout=0,
            space={"lr": "tag(log, interval(1e-5, 1e-1))", "dropout": "interval(0, 1)"},
        )
        print(f"sweep       {busy_share(log):.1%} busy", flush=True)
        print(f"stock Tune  {busy_share(run_stock(Path(name))):.1%} busy")


if __name__ == "__main__":
    main()
