"""Runs a sweep through the real engine, with generators for trials. A report takes a second."""

import tempfile
from collections import deque
from collections.abc import Callable, Generator
from types import SimpleNamespace

from benchmarks.replay.workers import WithoutCheckpoints

from sweep.config.compose.build import job_from_dict
from sweep.driver.provenance import driver_started
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks
from sweep.placement.model import Node
from sweep.placement.planner import plan
from sweep.policy.build import async_searcher_factory, make_policy
from sweep.record.events import Worker
from sweep.record.journal import Journal
from sweep.record.state import SweepState
from sweep.trial import messages as m

Script = Generator[m.Step, None, float | None]  # a trial's reports, and what it returns
_SILENT = SimpleNamespace(**dict.fromkeys(("notice", "output", "event", "tick"), lambda *_: None))


def run_sweep(config: dict, train: Callable[[m.Assignment], Script], workers: int) -> SweepState:
    """Run the sweep to its end. Raises `Question` if it stops to ask."""
    config = config | {"sweep": config["sweep"] | {"baseline": False}}  # there is no config to run
    with tempfile.TemporaryDirectory() as folder, Journal(WithoutCheckpoints(folder)) as journal:
        job, now = job_from_dict(config).with_dir(folder), 0.0
        started = driver_started(job)
        started.time = now
        journal.append(started)
        policy = make_policy(job, async_searcher_factory(job, lambda: 0.0)(), journal.state)
        slots = plan([Node("node", "node", cpus=workers, gpus=0)], job.settings)
        engine = Engine(job, journal, slots, policy, _SILENT, clocks=Clocks(*[lambda: now] * 2))
        running = deque[tuple[float, int, Script]]()
        while not engine.over:
            while len(running) < min(workers, engine.slots_wanted) and (work := engine.assign()):
                engine.hear(work.key, m.Started([Worker(0, "node", [])]))
                running.append((now + 1, work.key, train(work)))
            if not running:
                break
            now, key, script = running.popleft()
            try:
                if engine.hear(key, next(script)).go_on:
                    running.append((now + 1, key, script))
                    continue
                engine.hear(key, m.Outcome("stopped"))
            except StopIteration as end:
                engine.hear(key, m.Outcome("returned", returned=end.value))
            engine.hear(key, m.Released())
        engine.conclude()
        engine.close()
    return journal.state
