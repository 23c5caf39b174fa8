"""One run of a driver: what `driver.run` and `execute.tuner` do, with the world in Ray's place."""

from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from random import Random

from benchmarks.simulation.truth import require
from benchmarks.simulation.world import LOST, Supervisor, World

from sweep.engine.cleaner import CheckpointCleaner
from sweep.engine.dispatch import Dispatcher
from sweep.engine.engine import Engine
from sweep.engine.recorder import LONGEST_TURN, Clocks
from sweep.engine.review import review
from sweep.placement.model import Plan
from sweep.placement.planner import plan as make_plan
from sweep.policy.build import async_searcher_factory, make_policy
from sweep.policy.resuming import retries
from sweep.processes.stopwatch import Stopwatch
from sweep.record import events as ev
from sweep.record import lines
from sweep.record.folder import Folder
from sweep.record.journal import Journal
from sweep.record.objective import objective_fields
from sweep.record.state import SweepState
from sweep.record.storage import JOURNAL
from sweep.trial import messages as m

Log = Callable[[object], None]


class Killed(BaseException):
    """The driver's process is gone."""


class WatchedFolder(Folder):
    def __init__(self, world: World) -> None:
        super().__init__(world.setup.job.dir)
        self._truth = world.truth

    def remove(self, rel: str) -> None:
        super().remove(rel)
        if rel.startswith("trials/"):
            self._truth.removed.append(rel)


class MortalJournal(Journal):
    """Shows its records to the truth, and can die before, in or after an append."""

    def __init__(self, world: World, log: Log) -> None:
        super().__init__(WatchedFolder(world), log)
        self._world, self._log = world, log
        self.doom: tuple[int, str] | None = None  # the appends left, and the moment in the next
        self.death: Killed | None = None

    def append(self, *events: ev.Event) -> None:
        if self.death:
            raise self.death
        left, moment = self.doom or (-1, "")
        self.doom = (left - 1, moment) if left > 0 else None
        if left or moment == "after":
            super().append(*events)
            for event in events:
                self._log(event)
                self._world.truth.journalled(event)
        elif moment == "in":
            data = lines.encode(events, self._reader.crc)
            with open(self.folder.uri(JOURNAL), "ab") as file:
                file.write(data[: int(Random(self._world.now).random() * len(data))])
        if left == 0:
            self.die(f"{moment} an append")

    def die(self, when: str) -> None:
        self.death = Killed(f"driver killed {when}")
        raise self.death


class SlowSearcher:
    """Is late in some seconds. It draws nothing, so how often it is polled changes no schedule."""

    def __init__(self, world: World) -> None:
        self._searcher = async_searcher_factory(world.setup.job, clock=lambda: 0.0)()
        self._world, self.ask = world, self._searcher.ask

    def answer(self) -> object:
        return None if self._world.now % 11 in (2, 3, 7) else self._searcher.answer()


class Driver:
    def __init__(self, world: World, journal: MortalJournal, log: Log) -> None:
        self._world, self._journal, self._log = world, journal, log
        self._job, self._names = world.setup.job, map(str, count())

    def run(self, retry_failed: bool, on_turn: Callable[[], None]) -> None:
        world, job, journal = self._world, self._job, self._journal
        state, now = journal.state, world.wall()
        opening = retries(state, journal.folder, retry_failed, now) if state.drivers else []
        journal.append(self._started(), *opening)
        plan = make_plan(world.nodes(), job.settings)
        assert isinstance(plan, Plan)
        policy = make_policy(job, SlowSearcher(world), state)
        clocks = Clocks(world.wall, Stopwatch(LONGEST_TURN, lambda: world.now))
        engine = Engine(job, journal, plan, policy, self, clocks=clocks)
        try:
            dispatcher = Dispatcher(engine, world)
            while not dispatcher.over:
                self._turn(dispatcher)
                world.advance()
                on_turn()
                dispatcher.tick()
                world.truth.check_removals()
            engine.conclude()
        finally:
            engine.close()

    def close(self, stopped: ev.DriverStopped) -> None:
        journal = self._journal
        journal.append(*review(self._job, journal.state, stopped.time), stopped)
        CheckpointCleaner(journal.folder).tidy_all(journal.state)

    def _turn(self, dispatcher: Dispatcher) -> None:
        world, supervisors = self._world, self._world.supervisors
        while request := dispatcher.request(name := next(self._names)):
            supervisors[name] = Supervisor(request)
        for name in dispatcher.withdraw({n: bool(s.host) for n, s in supervisors.items()}):
            require(not supervisors.pop(name).process, "a slot is withdrawn under its trial")
        for name in dispatcher.unresponsive():
            world.kill_supervisor(supervisors[name], LOST)
        names = list(supervisors)
        world.rng.shuffle(names)
        for name in names:
            supervisor = supervisors[name]
            if not (host := supervisor.host):
                world.place(supervisor)
            elif host.node and not host.reachable:
                continue
            elif supervisor.death:
                self._log(f"slot {name} is lost: {supervisor.death.cause}")
                dispatcher.lose(name, supervisors.pop(name).death or LOST)
            elif supervisor.starting:
                supervisor.starting -= 1
            elif not supervisor.wedged:
                self._exchange(dispatcher, name, supervisor)
            world.truth.check_removals()

    def _exchange(self, dispatcher: Dispatcher, name: str, supervisor: Supervisor) -> None:
        world, process = self._world, supervisor.process
        news = process.poll() if process else world.idle_news(supervisor)
        if news[1:]:
            self._log((name, process and process.work.key, news))
        report = process.report if process and not process.work.probe else None
        if process and report:
            world.truth.offers(process.work.number, report)
        orders = dispatcher.hear(name, news)
        if process and report:
            again = any(isinstance(order, m.Verdict) and order.again for order in orders or ())
            world.truth.answered(process.work.number, report, again)
            process.report = None
        if m.Released() in news:
            supervisor.process = None
        if orders is None:
            require(not (process and process.alive), "a slot is given back under its trial")
            del world.supervisors[name]
        for order in orders or ():
            if isinstance(order, m.Assignment):
                host, gpus = supervisor.host and supervisor.host.name, supervisor.gpus
                self._log(f"slot {name}: {order.key} from step {order.step} on {host} {gpus}")
                world.launch(supervisor, order)
            elif process:
                process.tell(order)

    def _started(self) -> ev.DriverStarted:
        settings = self._job.settings
        return ev.DriverStarted(
            job={},
            trials=settings.sweep.trials,
            max_time=settings.sweep.max_time,
            keep_best=settings.sweep.keep_best,
            keep_unfinished=settings.sweep.keep_unfinished,
            mode=settings.mode,
            isolation=settings.isolation,
            searcher=settings.searcher.name,
            pruner=asdict(settings.pruner),
            host=self._world.hosts[0].name,
            pid=0,
            command=[],
            versions={},
            git_commit=None,
            **objective_fields(self._job),
            time=self._world.wall(),
        )

    def notice(self, text: str) -> None:
        self._log(text)

    def output(self, trial_number: int, line: str) -> None:
        pass

    def event(self, event: ev.Event, state: SweepState) -> None:
        pass

    def tick(self, state: SweepState) -> None:
        pass
