"""How busy HEBO with ASHA keeps four logical GPUs on a real Ray, beside stock Ray Tune.

    python benchmarks/gpu_busy.py

Trials are Lightning fits of 20 s in nine epochs. A GPU is busy from an epoch's start to the end of
its validation, counted from the first epoch until the last trial starts.
"""

import os
import tempfile
from pathlib import Path

from workloads import notes, run_sweep, stock_tune

GPUS, TRIALS, EPOCHS = 4, 28, 9


def run_stock(folder: Path) -> str:
    from lightning_trial import stock_searched
    from ray import tune
    from ray.tune.search.hebo import HEBOSearch

    with stock_tune(folder, cpus=GPUS, gpus=GPUS) as (log, run_config):
        space = {"lr": tune.loguniform(1e-5, 1e-1), "dropout": tune.uniform(0, 1), "log": log}
        tune.Tuner(
            tune.with_resources(stock_searched, {"cpu": 1, "gpu": 1}),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="val/loss",
                mode="min",
                search_alg=HEBOSearch(random_state_seed=0),
                scheduler=tune.schedulers.ASHAScheduler(
                    max_t=EPOCHS, grace_period=1, reduction_factor=3
                ),
                num_samples=TRIALS,
                max_concurrent_trials=GPUS,
                reuse_actors=True,
            ),
            run_config=run_config,
        ).fit()
    return log


def busy_share(log: str, workers: int = 1) -> float:
    epochs, ends = notes(log, "epoch"), notes(log, "validated")
    starts = [line["time"] for line in epochs if line["epoch"] == 0]
    if len(starts) != TRIALS:
        raise SystemExit(f"{len(starts)} trials ran, not {TRIALS}")
    first, last = min(starts), max(starts)
    begun, busy = {}, 0.0
    for line in sorted(epochs + ends, key=lambda line: line["time"]):
        if line["event"] == "epoch":
            begun[line["pid"]] = line["time"]
        else:
            busy += max(0.0, min(line["time"], last) - begun[line["pid"]])
    return workers * busy / (GPUS * (last - first))


def main() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as name:
        for mode, workers in (("single", 1), ("torch_trainer", 2)):
            log = run_sweep(
                Path(name),
                task="lightning_trial.searched",
                mode=mode,
                searcher="hebo",
                pruner={"name": "asha", "grace": 1, "factor": 3},
                cluster={"cpus": GPUS, "gpus": GPUS},
                resources={"workers": workers},
                sweep={"trials": TRIALS, "baseline": False},
                lr=0,
                dropout=0,
                space={"lr": "tag(log, interval(1e-5, 1e-1))", "dropout": "interval(0, 1)"},
            )
            print(f"{mode:<15}{busy_share(log, workers):.1%} busy", flush=True)
        print(f"{'stock Tune':<15}{busy_share(run_stock(Path(name))):.1%} busy")


if __name__ == "__main__":
    main()
