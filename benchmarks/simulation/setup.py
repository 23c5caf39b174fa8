"""Draws a sweep: its settings, its cluster, and how each point of its space behaves."""

from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace

from sweep.config.compose.build import job_from_dict
from sweep.config.job import Job

POINTS = 12
JOBS = 499  # composing one takes longer than a schedule does, so schedules share them
HOST_MEMORY, HEAVY = 100 * 2**30, 60 * 2**30  # a heavy trial fits, but not beside another
GPU_MEMORY = 80 * 2**30
SIZES = [1, 1, 2, 1, 1, 2, 1, 1, 1, 2, 1, 1]  # each point's GPUs, where they follow it
LIMIT = 0.6  # on the metric `size`, where a sweep has a constraint


@dataclass(frozen=True)
class Point:
    losses: list[float]  # by step
    size: float
    growth: float  # of its size in a step
    seconds: int  # of a step
    memory: int
    flaw: str | None = None
    flaw_at: int = 0  # the step in which it shows; the one after the last is the task's exit
    gpus: int = 1
    gpu_memory: float = 0  # the share of a GPU's that it needs
    utilisation: float = 0  # of a GPU that it has to itself


@dataclass(frozen=True)
class BadGpu:
    kind: str  # "faulty" and "filled" show in CUDA's error or in NVML; "raises" in neither
    host: int
    gpu: int
    since: int


@dataclass(frozen=True)
class Setup:
    job: Job
    options: SimpleNamespace  # as they were typed, for the truth to go by
    points: list[Point]
    hosts: int
    gpus: int  # of a host
    autoscales: bool  # whether a request may wait for a host that is yet to come back
    steps: int
    save_every: int
    marks_last: bool  # whether the task says which report is its last
    storing: int  # seconds that a checkpoint takes in the background. 0: the task stores its own
    small: bool  # whether a checkpoint may come with its report, while that is cheap
    nvml: bool = False
    contention: bool = False  # whether trials that share a GPU slow each other down
    bad_gpu: BadGpu | None = None

    @property
    def cpus(self) -> int:
        return self.gpus * (8 if self.job.settings.isolation == "shared" else 2)

    @property
    def traits(self) -> list[str]:
        options = self.options
        has = {"background": self.storing, "repeats": options.repeats > 1}
        has |= {"constraint": options.constraints, "front": options.front}
        has |= {"sizes": self.job.following, "sharing": self.job.settings.isolation == "shared"}
        has |= {"a bad GPU": self.bad_gpu}
        return [name for name in has if has[name]]


class _QuickJob(Job):
    @property
    def environment_names(self) -> list[str]:
        """It reads none. Finding that out at each resume would take a third of the time."""
        return []


def draw_setup(seed: int, folder: Path, rng: Random) -> Setup:
    grace = "auto" if seed // JOBS % 2 else 1
    # A third of the schedules are about GPUs. Their jobs are fewer, as they take longer to compose.
    kind = ("sizes", "sharing", "plain")[seed // 3 % 3] if seed % 3 == 2 else None
    number = seed % (JOBS if kind in (None, "plain") else 41)
    (job, options), steps = _job(number, grace, kind, folder), rng.randint(2, 5)
    flaws = ["raises", "raises", "crashes", "hogs", "hogs", "diverges", "refuses"]
    flaws += ["hangs"] * bool(options.trial_timeout or options.stall_timeout != "auto")
    flaws += ["crawls"] * bool(options.trial_timeout)
    start, regional = rng.choice([0, rng.randrange(POINTS)]), rng.choice(flaws)
    region = range(start, start + rng.choice([0, 0, 3, 7]))
    scattered, heavy = rng.choice([0, 0.1, 0.3]), rng.choice([0, 0, 0, 0.5])
    points = []
    for x in range(POINTS):
        flaw = regional if x in region else rng.choice(flaws) if rng.random() < scattered else None
        level = rng.random()
        points.append(
            Point(
                losses=[level + 1 / step + rng.random() / 2 for step in range(1, steps + 1)],
                size=rng.random(),
                growth=rng.choice([0, 0, -0.1, 0.1]),
                seconds=9 if flaw == "crawls" else rng.choice([1, 1, 2, 4]),
                memory=HEAVY if rng.random() < heavy else rng.choice([5, 12]) * 2**30,
                flaw=flaw,
                flaw_at=rng.choice([1, rng.randint(1, steps + (flaw != "diverges"))]),
            )
        )
    hosts, gpus = rng.choice([(1, 4), (2, 1), (2, 2), (2, 2), (2, 3), (4, 1)])
    autoscales, marks_last = rng.random() < 0.5, rng.random() < 0.5
    saving = rng.choice([1, 1, 2]), marks_last, rng.choice([0, 0, 0, 1, 3, 8]), rng.random() < 0.3
    setup = Setup(job, options, points, hosts, gpus, autoscales, steps, *saving)
    return _with_gpus(setup, kind, rng) if kind else setup


def _with_gpus(setup: Setup, kind: str, rng: Random) -> Setup:
    hosts, gpus, points = setup.hosts, setup.gpus, setup.points
    if kind == "sizes":
        hosts, gpus = rng.choice([(1, 2), (1, 4), (2, 2), (2, 3)])
        points = [replace(point, gpus=size) for point, size in zip(points, SIZES, strict=True)]
    elif kind == "sharing":
        hosts, gpus = rng.choice([(1, 1), (1, 2), (2, 1)])
    needs = [0.05, 0.1, 0.1, 0.1, 0.2, 0.4, 0.7] + [1.5] * (kind == "sharing")
    rate = rng.choice([0.1, 0.3, 0.9])
    points = [replace(each, gpu_memory=rng.choice(needs), utilisation=rate) for each in points]
    fault, bad = rng.choice(["faulty", "filled", "raises"]), None
    if hosts * gpus > 1 and (kind == "plain" or rng.random() < 0.4):
        bad = BadGpu(fault, rng.randrange(hosts), rng.randrange(gpus), rng.choice([0, 0, 15]))
    nvml = fault == "filled" or rng.random() < 0.7
    return replace(setup, hosts=hosts, gpus=gpus, points=points, nvml=nvml, bad_gpu=bad)


@cache
def _job(
    number: int, grace: int | str, kind: str | None, folder: Path
) -> tuple[Job, SimpleNamespace]:
    pick = Random(f"job {number}").choice
    options = {
        "trials": pick([2, 4, 6, 8, 10]),
        "concurrency": pick([1, 2, 3, 4]),
        "seed": number,
        "retries": pick([0, 1, 3, 3]),
        "max_initial_failures": pick([0, 1, 2, 3, 3, 3]),
        "keep_best": pick([1, 3]),
        "keep_unfinished": pick([0, 2, 16]),
        "trial_timeout": pick([None, 25]),
        "stall_timeout": pick(["auto", 10]),
        "max_time": pick([None, 20_000]),  # which only a sweep that is charged for a jump reaches
        "direction": pick(["min", "max"]),
        "score": pick(["best", "best", "last"]),
        "baseline": False,
        "repeats": pick([1, 1, 1, 1, 1, 1, 2, 4]),
        "equal_repeats": True,
        "constraints": pick([[], [], [], [f"size < {LIMIT}"]]),
    }
    options["trials"] = min(options["trials"], 16 // options["repeats"])
    front = pick([False, False, False, True])
    both = {"metric": ["val/loss", "size"], "direction": [options["direction"], "min"]}
    pausing = [("asha", True), ("asha", True), ("adaptive", True), ("adaptive", "when_cheap")]
    name, pause = pick([*[("none", False), ("asha", False)] * 3, *pausing])
    config = {
        "task": "simulated.fit",
        "space": {"x": f"range(0, {POINTS})"},
        "searcher": pick(["grid", "random"]),
        "pruner": {"name": name, "grace": grace, "factor": 2, "pause": pause},
        "isolation": pick(["gpu", "gpu", "node"]),
        "resources": {"gpus": 1},
        "sweep": options | (both if front else {"metric": "val/loss"}),
    }
    if kind == "sizes":
        config |= {"x": 0, "gpus": SIZES, "resources": {"gpus": "${oc.select:gpus.${x}}"}}
    elif kind == "sharing":
        config |= {"isolation": "shared", "resources": {"gpus": pick(["auto", "auto", 0.25, 0.4])}}
    job = quick_job(config, folder)
    typed = SimpleNamespace(**options, front=front, prunes=name != "none", pauses=bool(pause))
    return job, typed


def quick_job(config: dict[str, object], folder: Path) -> Job:
    job = job_from_dict(config).with_dir(folder)
    return _QuickJob(**{each.name: getattr(job, each.name) for each in fields(job)})
