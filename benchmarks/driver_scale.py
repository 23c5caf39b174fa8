"""Whether the driver's cost per trial stays flat over a long real sweep.

python benchmarks/driver_scale.py [--trials 1000]
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import psutil
from workloads import note, notes, run_sweep

PARTS = 5


def trial(cfg: Any) -> None:
    import sweep

    driver = psutil.Process(cfg.driver)
    note(cfg.log, "start", cpu=sum(driver.cpu_times()[:2]), memory=driver.memory_info().rss)
    for step in (1, 2, 3):
        sweep.report({"val/loss": cfg.x + 1 / step})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as name:
        log = run_sweep(
            Path(name),
            task="driver_scale.trial",
            searcher="random",
            sweep={"trials": trials},
            driver=os.getpid(),
            x=0,
            space={"x": "interval(0, 1)"},
        )
        starts = notes(log, "start")
    print(
        "| Trials | Driver CPU a trial | Wall time a trial | Driver memory |\n" + "|---" * 4 + "|"
    )
    size = len(starts) // PARTS
    for begin in range(0, size * PARTS, size):
        first, last = starts[begin], starts[begin + size - 1]
        cpu, wall = ((last[key] - first[key]) / (size - 1) * 1000 for key in ("cpu", "time"))
        print(
            f"| {begin + 1} to {begin + size} | {cpu:.0f} ms | {wall:.0f} ms "
            f"| {last['memory'] / 2**20:.0f} MiB |"
        )


if __name__ == "__main__":
    main()
