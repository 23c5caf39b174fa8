"""How the cost of opening a sweep, and of planning one, grows with its size.

    python benchmarks/journal_scale.py [--trials 1000 10000] [--reports 100]

Each load runs in a fresh process, so its figures include starting Python.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time

from sweep.config.compose.build import job_from_dict
from sweep.config.settings import Resources, Settings
from sweep.placement.describe import describe_plan
from sweep.placement.model import Node, Plan
from sweep.placement.planner import plan
from sweep.record import events as ev
from sweep.record.folder import Folder, checkpoint_path
from sweep.record.journal import Journal
from sweep.record.location import open_folder

# As a child of the small launcher: a process inherits the peak memory of the one that starts it.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, time.perf_counter() - start, used.ru_maxrss / 1024)
"""
RESUME = """
import sys
from sweep.engine.cleaner import CheckpointCleaner
from sweep.record.journal import Journal
from sweep.record.location import open_folder
with Journal(open_folder(sys.argv[1])) as journal:
    CheckpointCleaner(journal.folder).tidy_all(journal.state)
"""


def write_sweep(folder: Folder, trials: int, reports: int) -> None:
    rng, now = random.Random(0), time.time()
    job = job_from_dict({"task": "train.fit", "space": {"lr": "interval(0, 1)"}})
    start = ev.DriverStarted(
        time=now,
        job=job.to_dict(),
        metric="val/loss",
        direction="min",
        trials=trials,
        max_time=None,
        keep_best=3,
        mode="single",
        isolation="gpu",
        searcher="random",
        pruner={"name": "none", "grace": 1, "factor": 3, "max_steps": None},
        host="benchmark",
        pid=os.getpid(),
        command=sys.argv,
        versions={},
        git_commit=None,
    )
    with Journal(folder) as journal:
        journal.append(start)
        for trial in range(trials):
            now += 1
            journal.append(
                ev.TrialCreated(time=now, trial=trial, params={"lr": rng.random()}, seed=trial),
                ev.AttemptStarted(time=now, trial=trial, step=0, workers=[ev.Worker(0, "n", [])]),
                *(
                    ev.Reported(
                        time=now + step / (reports + 1),
                        trial=trial,
                        step=step,
                        metrics={name: rng.random() for name in ("val/loss", "val/acc", "loss")},
                        checkpoint=checkpoint_path(trial, step, 0),
                        of_weights=True,
                    )
                    for step in range(1, reports + 1)
                ),
                ev.TrialEnded(time=now + 1, trial=trial, status="completed"),
                ev.AttemptEnded(time=now + 1, trial=trial),
            )
        journal.append(ev.DriverStopped(time=now + 1, state="finished"))


def time_appends(folder: Folder, count: int = 200) -> float:
    with Journal(folder) as journal:
        start = time.perf_counter()
        for _ in range(count):
            journal.append(ev.Heartbeat(time=time.time()))
        return (time.perf_counter() - start) / count


def time_plans() -> None:
    rng = random.Random(0)
    sizes = [(rng.choice([16, 48, 96]), rng.choice([0, 1, 4, 8])) for _ in range(1000)]
    nodes = [Node(f"id{i}", f"node-{i}", *size) for i, size in enumerate(sizes)]
    for isolation, workers in [("gpu", 1), ("shared", 1), ("node", 4), ("spread", 16), ("gpu", 16)]:
        settings = Settings(mode="torch_trainer", isolation=isolation, resources=Resources(workers))
        start = time.process_time()
        made = plan(nodes, settings)
        text = describe_plan(made) if isinstance(made, Plan) else made.message
        print(
            f"1,000 nodes, isolation={isolation}, workers={workers}: {type(made).__name__}"
            f" of {len(text.splitlines())} lines in {time.process_time() - start:.3f} CPU s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--reports", type=int, default=100)
    arguments = parser.parse_args()
    for trials in arguments.trials:
        with tempfile.TemporaryDirectory() as location:
            folder = open_folder(location)
            write_sweep(folder, trials, arguments.reports)
            size = os.path.getsize(folder.uri("journal.jsonl")) / 2**20
            print(f"{trials:,} trials of {arguments.reports} reports: a journal of {size:.0f} MiB")
            for name, command in {
                "load for resume": ["-c", RESUME, location],
                "status": ["-m", "sweep", "status", location],
                "status --json": ["-m", "sweep", "status", location, "--json"],
            }.items():
                figures = subprocess.check_output([sys.executable, "-c", MEASURE, *command])
                cpu, wall, memory = map(float, figures.split())
                print(f"  {name:16} {cpu:5.2f} CPU s  {wall:5.2f} s  {memory:4.0f} MiB", flush=True)
            print(f"  one durable append: {time_appends(folder) * 1000:.2f} ms")
    time_plans()


if __name__ == "__main__":
    main()
