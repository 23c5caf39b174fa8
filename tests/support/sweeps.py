"""Sweep folders without Ray: events go through the real journal, on a clock of their own."""

import heapq
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sweep.config.compose.build import job_from_dict
from sweep.config.job import Job
from sweep.policy.base import Stop
from sweep.policy.rungs import FixedRungs
from sweep.record import events as ev
from sweep.record.folder import checkpoint_path
from sweep.record.journal import Journal
from sweep.record.location import open_folder
from sweep.record.objective import objective_fields
from sweep.record.state import Trial

Place = tuple[str, str | None]  # a node's name, and a GPU of it
ONE_GPU: list[Place] = [("node-a", "0")]
SPACE = {"x": "interval(0, 1)"}


class Recorder:
    """What a driver would write. `now` is the time of the next event."""

    def __init__(self, journal: Journal, job: Job, places: Sequence[Place]) -> None:
        self.journal, self.folder, self.state = journal, journal.folder, journal.state
        self.job, self.places = job, places
        self.now = self.state.updated + 86_400 if self.state.drivers else 1.7e9
        self.listener: Callable[..., None] = lambda event, state: None
        self._batch: list[ev.Event] | None = None
        self._next = len(self.state.trials)

    def add(self, kind: type, **fields: Any) -> None:
        event = kind(time=self.now, **fields)
        if self._batch is None:
            self.journal.append(event)
            self.listener(event, self.state)
        else:
            self._batch.append(event)
            if len(self._batch) == 500:
                self.journal.append(*self._batch)
                self._batch.clear()

    def begin(self, concurrency: int | None) -> None:
        settings, sweep = self.job.settings, self.job.settings.sweep
        self.metric = sweep.metric
        self.add(
            ev.DriverStarted,
            job=self.job.to_dict(),
            trials=sweep.trials,
            max_time=sweep.max_time,
            keep_best=sweep.keep_best,
            mode=settings.mode,
            isolation=settings.isolation,
            searcher="random",
            pruner=asdict(settings.pruner),
            host="head",
            pid=1,
            command=["sweep"],
            versions={},
            git_commit=None,
            **objective_fields(self.job),
        )
        objective = self.state.objective
        self.add(
            ev.Settled, directions=dict(zip(objective.metrics, objective.directions, strict=True))
        )
        nodes = [
            ev.NodeSeen(f"id-{name}", name, 8, len({g for n, g in self.places if n == name and g}))
            for name in dict.fromkeys(name for name, _ in self.places)
        ]
        self.concurrency = concurrency or len(self.places)
        self.add(ev.ClusterSeen, nodes=nodes, concurrency=self.concurrency)

    def start(self, params: dict[str, Any] | None = None, slot: int = 0) -> int:
        number, self._next = self._next, self._next + 1
        params = {"x": 0.5} if params is None else params
        self.add(ev.TrialCreated, trial=number, params=params, seed=number)
        self.attempt(number, 0, slot)
        return number

    def attempt(self, number: int, step: int, slot: int = 0) -> None:
        name, gpu = self.places[slot]
        worker = ev.Worker(0, f"id-{name}", [gpu] if gpu else [], name)
        self.add(ev.AttemptStarted, trial=number, step=step, workers=[worker])

    def report(
        self, number: int, step: int, value: float | None, checkpoint: bool = False, **more: float
    ) -> None:
        path = checkpoint_path(number, step, 0) if checkpoint else None
        if path:
            self.folder.write_bytes(f"{path}/weights", str(step).encode())
        metrics = {self.metric: value, **more}
        self.add(ev.Reported, trial=number, step=step, metrics=metrics, checkpoint=path)

    def pause(self, number: int) -> None:
        self.add(ev.TrialPaused, trial=number)
        self.add(ev.AttemptEnded, trial=number)

    def end(self, number: int, status: str = "completed", cause: str | None = None) -> None:
        self.add(ev.TrialEnded, trial=number, status=status, cause=cause)
        self.add(ev.AttemptEnded, trial=number)

    def trial(
        self,
        curve: Sequence[float | None],
        params: dict[str, Any] | None = None,
        status: str = "completed",
        cause: str | None = None,
        checkpoints: bool = False,
    ) -> int:
        """A whole trial, at ten seconds a step."""
        number = self.start(params)
        for step, value in enumerate(curve, 1):
            self.now += 10
            self.report(number, step, value, checkpoints)
        self.end(number, status, cause)
        return number

    def stop(self, state: str = "finished", cause: str | None = None) -> None:
        self.add(ev.DriverStopped, state=state, cause=cause)

    def simulate(
        self, trials: int, steps: int, score: Callable[[dict[str, Any], int], float], gap: float = 1
    ) -> None:
        """Random points on all slots, under the real pruner. If `score` raises, a trial fails."""
        space, rng = self.job.space, random.Random(self._next)
        pruner = self.job.settings.pruner
        rungs, last = (
            FixedRungs(replace(pruner, grace=1 if pruner.grace == "auto" else pruner.grace)),
            self._next + trials,
        )
        queue = [(self.now + gap, slot, -1, 0, {}) for slot in range(self.concurrency)]
        seen = deepcopy(self.state)  # the journal lags by a batch
        self._batch = []
        while queue:
            when, slot, number, step, params = heapq.heappop(queue)
            if not step and self._next == last:
                continue
            self.now, ending = when, None
            if not step:
                params = space.from_unit([rng.random() for _ in space.dimensions])
                number = self.start(params, slot)
                seen.study.add(Trial(number, params, 0, objective=seen.objective))
            else:
                try:
                    value = score(params, step)
                except Exception as error:
                    ending = ("failed", f"{type(error).__name__}: {error}")
                else:
                    self.report(number, step, value)
                    report = ev.Reported(number, step, {self.metric: value}, time=when)
                    standing = pruner.name != "none" and rungs.standing(seen, report)
                    stop = standing and standing.verdict == Stop()
                    seen.apply(report)
                    if step == steps or stop:
                        ending = ("completed" if step == steps else "pruned", None)
            if ending:
                self.end(number, *ending)
                heapq.heappush(queue, (when + gap, slot, -1, 0, {}))
            else:
                heapq.heappush(queue, (when + rng.uniform(9, 11), slot, number, step + 1, params))
        self.journal.append(*self._batch)
        self._batch = None


@contextmanager
def recording(
    location: str | Path,
    places: Sequence[Place] = ONE_GPU,
    concurrency: int | None = None,
    job: Job | None = None,
    **config: Any,
) -> Iterator[Recorder]:
    """One run of a driver. Leaving it without `stop` is like a kill; a second one, a resume."""
    job = job or job_from_dict({"task": "train.fit", "space": SPACE, **config})
    with Journal(open_folder(location)) as journal:
        recorder = Recorder(journal, job, places)
        recorder.begin(concurrency)
        yield recorder
