"""Whether the driver's cost grows no faster than the job.

python benchmarks/driver_scale.py                 # the engine alone, at two sizes
python benchmarks/driver_scale.py --trials 1000   # one long sweep on Ray
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from engine_loop import WORKLOADS, cost
from workloads import note, notes, run_sweep

PARTS = 5


def trial(cfg: Any) -> None:
    import sweep

    driver = psutil.Process(cfg.driver)
    note(cfg.log, "start", cpu=sum(driver.cpu_times()[:2]), memory=driver.memory_info().rss)
    for step in (1, 2, 3):
        sweep.report({"val/loss": cfg.x + 1 / step})


def _seconds(workload: str, size: int) -> float:
    in_memory = "/dev/shm" if os.path.isdir("/dev/shm") else None  # every append is synced
    with tempfile.TemporaryDirectory(dir=in_memory) as name:
        return cost(workload, size, Path(name, "sweep"), time.process_time)


def growth() -> None:
    print("| Workload | Sizes | Driver CPU, s | Ratio |\n" + "|---" * 4 + "|")
    for workload, (grows, _, _) in WORKLOADS.items():
        size = 1000 if grows == "steps" else 200
        small, large = (min(_seconds(workload, n) for _ in range(3)) for n in (size, 10 * size))
        sizes, seconds = f"{size:,} and {10 * size:,}", f"{small:.2f} and {large:.1f}"
        print(f"| {workload} | {sizes} | {seconds} | {large / small:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int)
    if not (trials := parser.parse_args().trials):
        return growth()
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
