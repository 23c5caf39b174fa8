"""Runs the sweep's real engine on a simulated clock and simulated workers."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Any

from benchmarks.replay.questions import Question
from benchmarks.replay.tasks import Pool, Task
from benchmarks.replay.workers import WithoutCheckpoints, Workers

from sweep.config.compose.build import job_from_dict
from sweep.config.job import Job
from sweep.config.settings import PrunerSettings
from sweep.driver.provenance import driver_started
from sweep.engine.dispatch import Dispatcher
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks
from sweep.placement.planner import plan
from sweep.policy.base import Policy, Start, View, Wait, Work, Wrapper
from sweep.policy.build import async_searcher_factory, make_policy, wrapped
from sweep.policy.earlier import by_sweep
from sweep.record import events as ev
from sweep.record.journal import Journal
from sweep.record.state import SweepState

ASHA = PrunerSettings(grace=2, factor=3)  # the peers' rungs
UNTIMED = "-untimed"  # after a name: not told the budget, nor what trials cost
# Our own rows: a searcher and a pruner. All else has its default.
OURS = {
    **{name: (name, {"name": "asha"}) for name in ("random", "tpe", "gp", "hebo")},
    **{f"{name}-unpruned": (name, {"name": "none"}) for name in ("random", "gp")},
    **{f"{name}-grace2": (name, {"name": "asha", "grace": 2}) for name in ("random", "gp")},
    "adaptive": ("gp", {"name": "adaptive"}),
    "adaptive-pausing": ("gp", {"name": "adaptive", "pause": True}),
}


@dataclass
class Run:
    """A sweep's results. Times are in units of the task's median full training."""

    times: list[float] = field(default_factory=list)  # at which the best so far improved
    regrets: list[float] = field(default_factory=list)
    spent: list[float] = field(default_factory=list)  # all workers' training up to then
    task: str = ""
    trials: int = 0
    repeats: int = 0
    busy: float = 0.0
    trained: float = 0.0  # by all workers
    thinking: float = 0.0  # CPU seconds
    seconds: list[float] = field(default_factory=list)  # of each report that has a score
    losses: list[float] = field(default_factory=list)


class _Thinking:
    """Charges CPU time to the simulated clock. As a thinker, it answers when that time is over."""

    def __init__(self, cluster: Workers, thinker: Any = None) -> None:
        self._cluster, self._thinker, self.seconds = cluster, thinker, 0.0

    def charged(self, think: Callable[[Any], Any], question: Any) -> Any:
        cluster, before = self._cluster, time.thread_time()
        answer = think(question)
        seconds = time.thread_time() - before
        self.seconds += seconds
        if answer != Wait():  # or a peer would be asked again at once, and for ever
            cluster.thought_until = max(cluster.thought_until, cluster.now) + seconds
        return answer

    def ask(self, question: Any) -> None:
        self.charged(self._thinker.ask, question)

    def answer(self) -> Any:
        return self._thinker.answer() if self._cluster.now >= self._cluster.thought_until else None


class _InTask(Wrapper):
    """Keeps a policy's points within a pool, and charges for a peer's thinking."""

    def __init__(self, inner: Policy, job: Job, task: Task, thinking: _Thinking | None) -> None:
        super().__init__(inner, job)
        self._task, self._thinking = task, thinking

    def next(self, view: View) -> Work:
        choose = self.inner.next
        action = self._thinking.charged(choose, view) if self._thinking else choose(view)
        is_new = isinstance(action, Start) and action.point is None
        if not (is_new and isinstance(self._task, Pool)):
            return action
        point = self._task.nearest(action.params, [trial.params for trial in view.record.trials])
        return Start(point) if point else Wait()


class _Watcher:
    """An observer that shows nothing, and notes the regret of each answer to a question."""

    notice = output = tick = lambda *_: None

    def __init__(self, question: Question | None) -> None:
        self._question, self.regrets = question, list[tuple[float, float]]()

    def event(self, event: ev.Event, state: SweepState) -> None:
        if self._question and isinstance(event, ev.Reported | ev.TrialEnded):
            regret = self._question.regret(state)
            if not self.regrets or regret != self.regrets[-1][1]:
                self.regrets.append((event.time, regret))


def simulate(
    task: Task,
    workers: int,
    budget: float | None,
    seed: int,
    searcher: str = "random",
    peer: Policy | None = None,
    trials: int | None = None,
    question: Question | None = None,
    progress: bool = True,
    opening: Callable[[Job], list[ev.Event]] = lambda job: [],
    ended: Callable[[SweepState], None] = lambda state: None,
) -> Run:
    """Replay one sweep, ours or a peer's, within a `budget` of time or a number of `trials`."""
    seconds = budget and budget * task.reference[2]
    name, pruner = OURS[searcher.removesuffix(UNTIMED)]
    trials = trials or (task.size if isinstance(task, Pool) else 10**9)
    options = {
        "seed": seed,
        "trials": trials,
        "metric": "loss",
        "max_time": None if searcher.endswith(UNTIMED) else seconds,
        **(question.options if question else {}),
    }
    if peer:  # which pauses whom it likes
        pruner = asdict(replace(ASHA, pause=True, max_steps=task.steps))
        options |= {"keep_unfinished": 10**6, "score": "best", "smooth": 1, "on_nan": "stop"}
    config = {"searcher": name, "pruner": pruner, "space": task.spec}
    config["sweep"] = options | {"stall_timeout": None}
    job, watcher = job_from_dict(config), _Watcher(question)
    cluster = Workers(task, workers, question and question.measure)
    first = opening(job)
    make = async_searcher_factory(job, earlier=by_sweep(first))
    thinking = _Thinking(cluster, None if peer else make())
    cluster.starts_wait = peer is not None
    cluster.tells_progress = progress and not peer and task.planned
    with tempfile.TemporaryDirectory() as folder, Journal(WithoutCheckpoints(folder)) as journal:
        started = driver_started(job)
        started.time = cluster.now
        journal.append(started, *first)
        policy = wrapped(peer, job) if peer else make_policy(job, thinking, journal.state)
        policy = _InTask(policy, job, task, thinking if peer else None)
        slots = plan(cluster.nodes(), job.settings)
        clocks = Clocks(lambda: cluster.now, lambda: cluster.now)
        engine = Engine(job, journal, slots, policy, watcher, clocks=clocks)
        cluster.serve(Dispatcher(engine, cluster), seconds or math.inf)
    ended(journal.state)
    end = seconds or cluster.now
    return _results(journal.state, task, workers, end, thinking.seconds, watcher.regrets)


def _results(
    state: SweepState,
    task: Task,
    workers: int,
    seconds: float,
    thinking: float,
    answers: list[tuple[float, float]],
) -> Run:
    (top, median, unit), value = task.reference, state.objective.value
    scored = (r for trial in state.trials for r in trial.reports if value(r) is not None)
    reports = sorted(scored, key=lambda report: report.time)
    lowest = [math.inf, *accumulate(map(value, reports), min)]
    records = [r for r, before in zip(reports, lowest, strict=False) if value(r) < before]
    answers = answers or [(r.time, (value(r) - top) / (median - top)) for r in records]
    trained = sum(trial.running_seconds(seconds) for trial in state.trials)
    return Run(
        times=[time / unit for time, _ in answers],
        regrets=[regret for _, regret in answers],
        spent=[sum(t.running_seconds(time) for t in state.trials) / unit for time, _ in answers],
        trials=len(state.study.members),
        repeats=len(state.study.members)
        - len({tuple(sorted(t.params.items())) for t in state.trials}),
        busy=trained / (workers * seconds),
        trained=trained / unit,
        thinking=thinking,
        seconds=[report.time for report in reports],
        losses=[value(report) for report in reports],
    )
