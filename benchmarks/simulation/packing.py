"""Simulates how full the GPUs are kept: with trials that share them, and with mixed sizes.

python -m benchmarks.simulation.packing

No GPU is involved. Trials that share one take turns on it, and each then needs a tenth more of its
time. Nothing else, such as the CPUs or the bandwidth of the memory, slows them.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean
from types import SimpleNamespace

from benchmarks.simulation.schedule import Schedule
from benchmarks.simulation.setup import POINTS, Point, Setup, quick_job

from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.state import SweepState

STEPS = 4
# Each point's utilisation of a GPU that it has to itself, and the share of its memory.
MODELS = {
    "small": [(0.15, 0.05)],
    "medium": [(0.3, 0.15)],
    "busy": [(0.95, 0.2)],
    "large in memory": [(0.3, 0.6)],
    "swept batch size": [(0.15, 0.05), (0.15, 0.1), (0.2, 0.1), (0.3, 0.35)],
}
WAYS = {
    "a GPU each": {},
    "a fixed half": {"isolation": "shared", "resources": {"gpus": 0.5}},
    "measured": {"isolation": "shared"},
}


def play(
    folder: Path,
    seed: int,
    config: dict[str, object],
    points: list[dict[str, float]],
    *,
    trials: int,
    hosts: int,
    gpus: int,
    seconds: int = 25,
) -> SweepState:
    """Run a sweep with no faults and no pruning, whose points take turns to be as in `points`."""
    rng = Random(seed)
    options = {"trials": trials, "seed": seed, "direction": "min", "score": "best"}
    options |= {"baseline": False, "metric": "val/loss"}
    space = {"x": f"range(0, {POINTS})", "y": "interval(0, 1)"}
    common = {"task": "simulated.fit", "space": space, "searcher": "random", "pruner": "none"}
    job = quick_job(common | {"sweep": options} | config, folder)
    typed = SimpleNamespace(**vars(job.settings.sweep), front=False, prunes=False, pauses=False)
    plain = Point([1 / step for step in range(1, STEPS + 1)], 0, 0, seconds, 0)
    paces = (round(seconds * rng.uniform(0.6, 1.4)) for _ in range(POINTS))
    drawn = [replace(plain, seconds=s, **points[x % len(points)]) for x, s in enumerate(paces)]
    setup = Setup(job, typed, drawn, hosts, gpus, False, STEPS, 1, True, 0, False)
    setup = replace(setup, nvml=True, contention=True)
    Schedule(seed, folder, calm=True, setup=setup).play()
    return load_state(Folder(folder))


def mixed(folder: Path, seed: int, sizes: list[int], **more: int) -> SweepState:
    listed = [sizes[x % len(sizes)] for x in range(POINTS)]
    config = {"x": 0, "y": 0, "gpus": listed, "resources": {"gpus": "${oc.select:gpus.${x}}"}}
    return play(folder, seed, config, [{"gpus": size} for size in sizes], **more)


def duration(state: SweepState) -> float:
    attempts = [attempt for trial in state.trials for attempt in trial.attempts]
    return max(attempt.ended or 0 for attempt in attempts) - state.drivers[0].time


def share_held(state: SweepState) -> float:
    attempts = [attempt for trial in state.trials for attempt in trial.attempts]
    held = sum(((a.ended or 0) - a.started) * len(a.workers[0].gpus) for a in attempts)
    return held / duration(state) / sum(node.gpus for node in state.clusters[0].nodes)


def most_overtaken(state: SweepState) -> int:
    """Count the later trials that started before the trial which most did."""
    starts = [trial.attempts[0].started for trial in state.trials]
    return max(sum(later < start for later in starts[n:]) for n, start in enumerate(starts))


def main() -> None:
    in_memory, seeds = "/dev/shm" if os.path.isdir("/dev/shm") else None, range(3)
    with tempfile.TemporaryDirectory(prefix="sweep-simulation-", dir=in_memory) as temporary:
        folder = Path(temporary, "sweep")
        print("Simulated throughput of 40 trials on 2 GPUs, as a multiple of that with a GPU each")
        for name, kinds in MODELS.items():
            points = [{"utilisation": rate, "gpu_memory": memory} for rate, memory in kinds]
            times = {
                way: fmean(
                    duration(play(folder, seed, config, points, trials=40, hosts=1, gpus=2))
                    for seed in seeds
                )
                for way, config in WAYS.items()
            }
            gains = (f"{way} {times['a GPU each'] / time:.2f}" for way, time in times.items())
            print(f"  {name:<18}", *gains, sep="  ")
        print("Simulated sweeps of 60 trials with 1, 1, 2 or 4 GPUs")
        for hosts, gpus in ((1, 4), (1, 8), (4, 4)):
            cluster = {"trials": 60, "hosts": hosts, "gpus": gpus}
            states = [mixed(folder, seed, [1, 1, 2, 4], **cluster) for seed in seeds]
            print(
                f"  {hosts} x {gpus} GPUs: held {fmean(map(share_held, states)):.0%} of the time; "
                f"no trial was overtaken by more than {max(map(most_overtaken, states))}"
            )


if __name__ == "__main__":
    main()
