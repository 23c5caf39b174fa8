"""Drives the real engine, journal, policy and display with instant trials, and no Ray."""

import contextlib
import io
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweep.config.compose.build import job_from_dict
from sweep.driver.provenance import driver_started
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks
from sweep.placement.model import Node
from sweep.placement.planner import plan
from sweep.policy.build import async_searcher_factory, make_policy
from sweep.record.events import Worker
from sweep.record.folder import Folder, checkpoint_path
from sweep.record.journal import Journal
from sweep.trial import messages as m
from sweep.views.display import Display

SLOTS = 4
BOTH = {"metric": ["val/loss", "size"], "direction": ["min", "min"]}
# By name: whether the steps or the trials grow, how checkpoints come, and the settings.
WORKLOADS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "Reports without checkpoints": ("steps", None, {}),
    "Reports with checkpoints": ("steps", "stored", {}),
    "Reports that offer checkpoints": ("steps", "offered", {}),
    "Trials": ("trials", "stored", {}),
    "Trials, `pruner.grace=1`": ("trials", "stored", {"pruner": {"grace": 1}}),
    "Trials with a constraint": ("trials", "stored", {"sweep": {"constraints": ["size < 0.7"]}}),
    "Trials with two objectives": ("trials", "stored", {"sweep": BOTH}),
    "Points with three repeats": (
        "trials",
        "stored",
        {"sweep": {"repeats": 3, "equal_repeats": True}},
    ),
}


class _UntimedSearcher:
    """Leaves the searcher out of the cost, as a sweep has it in another process."""

    def __init__(self, searcher: Any, clock: Callable[[], float]) -> None:
        self._searcher, self._clock, self.answer, self.cost = searcher, clock, searcher.answer, 0.0

    def ask(self, question: Any) -> None:
        self.cost -= self._clock()
        self._searcher.ask(question)
        self.cost += self._clock()


def cost(workload: str, size: int, path: Path, clock: Callable[[], float]) -> float:
    """Run a workload with `size` steps or trials, and give the driver's cost by this clock."""
    grows, saving, config = WORKLOADS[workload]
    steps, trials = (size, 1) if grows == "steps" else (9, size)
    options = config.get("sweep", {}) | {"trials": trials}
    space = {"x": "interval(0, 1)", "y": "interval(0, 1)"}
    job = job_from_dict(config | {"searcher": "random", "space": space, "sweep": options})
    started, rng = driver_started(job := job.with_dir(path)), random.Random(0)
    now, searcher = started.time, _UntimedSearcher(async_searcher_factory(job)(), clock)
    with Journal(Folder(path)) as journal, contextlib.redirect_stdout(io.StringIO()):
        journal.append(started)
        slots = plan([Node("node", "node", cpus=SLOTS, gpus=0)], job.settings)
        policy, clocks = make_policy(job, searcher, journal.state), Clocks(*[lambda: now] * 2)
        engine = Engine(job, journal, slots, policy, Display(journal.folder), clocks=clocks)
        running: dict[int, tuple[m.Assignment, int]] = {}
        began = clock()
        while not engine.over:
            now += 1
            engine.tick()
            while len(running) < min(SLOTS, engine.slots_wanted) and (work := engine.assign()):
                running[work.key] = work, 0
                engine.hear(work.key, m.Started([Worker(0, "node", [])]))
            for work, done in list(running.values()):
                x, y = work.params.values()
                loss = (x - 0.3) ** 2 + math.sqrt(y) + 1 / (done + 1) + rng.random() / 100
                step = m.Step(done + 1, {"val/loss": loss, "size": 1 - x}, None, done + 1 == steps)
                running[work.key] = work, step.step
                if not _report(engine, journal.folder, work, step, saving) or step.last:
                    engine.hear(work.key, m.Outcome("returned" if step.last else "stopped"))
                    engine.hear(work.key, m.Released())
                    del running[work.key]
        engine.conclude()
        engine.close()
        return clock() - began - searcher.cost


def _report(
    engine: Engine, folder: Folder, work: m.Assignment, step: m.Step, saving: str | None
) -> bool:
    def stored() -> str:
        path = checkpoint_path(work.number, step.step, work.attempt)
        folder.write_bytes(f"{path}/weights", b"w")
        return path

    engine.hear(work.key, m.Usage(1.0))
    if saving == "offered" and not step.last:
        verdict = engine.hear(work.key, m.Step(**vars(step) | {"offered": True}))
        if verdict.save:
            engine.hear(work.key, m.Stored(step.step, stored(), (1, 1), cost=5.0))
        return verdict.go_on
    saved = {"checkpoint": stored(), "size": (1, 1)} if saving else {}
    return engine.hear(work.key, m.Step(**vars(step) | saved)).go_on
