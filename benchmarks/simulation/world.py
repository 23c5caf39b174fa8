"""Hosts, supervisors and trial processes, a second at a time. It is also the cluster's view."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from benchmarks.simulation.setup import HEAVY, HOST_MEMORY, Setup
from benchmarks.simulation.truth import Report, Truth, require

from sweep.engine.dispatch import SlotRequest
from sweep.placement.model import Node
from sweep.processes.tree import LEASE
from sweep.record.checksums import checksum, has_changed
from sweep.record.events import Worker
from sweep.record.folder import checkpoint_path
from sweep.trial import messages as m

LOST = m.Outcome("lost", "The worker was killed")
OUT_OF_MEMORY = m.Outcome("killed_for_memory", "Out of memory")
_FILLING = 4  # seconds from asking for too much memory to the first kill


@dataclass(eq=False)
class Host:
    name: str
    node: Node | None  # None: Ray has given it up
    reachable: bool = True
    full_for: int = 0


@dataclass(eq=False)
class Supervisor:
    request: SlotRequest
    host: Host | None = None  # None: it waits for its resources
    gpu: int = 0
    starting: int = 0  # turns of the driver until it answers
    process: "Process | None" = None
    wedged: bool = False
    death: m.Outcome | None = None


class Process:
    """One attempt, as `execute.attempt` shows it and as `trial.reporting` saves."""

    def __init__(self, world: "World", work: m.Assignment, host: Host, gpu: int) -> None:
        self.world, self.work, self.host, self.gpu = world, work, host, gpu
        self.point, self.mark = world.setup.points[work.params["x"]], len(world.marks)
        self.facts = world.truth.begin(work)
        self.step, self.memory, self.peak, self.seconds = work.step, 0, 0, 0
        self.news: list[m.News] = []
        self.report: Report | None = None  # that awaits its verdict
        self.alive, self.began, self.working, self.decided = True, False, False, False
        self._left, self._then = world.rng.randint(1, 2), self._say_hello
        self._unstored: list[int] = []  # the step that is being stored, and one that waits
        self._stored_for, self._cheap = 0, True

    def tick(self) -> None:
        if self._unstored:
            self._stored_for = (self._stored_for + 1) % self.world.setup.storing
            if not self._stored_for:
                self.news.append(self._store(self._unstored.pop(0)))
                self.world.counts["checkpoints stored in the background"] += 1
        if self.working:
            self.facts.worked += 1
            self.facts.silent += 1
            self.seconds += self.world.watched
        self._left -= 1
        if self._left == 0:
            self._then()

    def poll(self) -> list[m.News]:
        if self.decided and not self.news:
            return [] if self.alive else [m.Released()]
        news, self.news = [m.Usage(self.seconds, self.peak), *self.news], []
        self.seconds = 0
        return news

    def tell(self, order: m.Verdict | m.Halt) -> None:
        if self.decided:
            return
        if isinstance(order, m.Halt) or not order.go_on:
            return self.end(m.Outcome("stopped"))
        if not self.began:
            self.began, self._had_data = True, not self.world.broken
            self._take(self.point.memory)
            if self._fails_to_load():
                return
            self.world.truth.resumes(self.work)
        self._cheap = order.cheap
        if (order.save or order.again) and set(self._unstored[1:]) - order.needed:
            self.news.append(m.Stored(self._unstored.pop()))
            self.world.counts["checkpoints dropped as they waited"] += 1
        if order.again:
            self.world.counts["reports made again"] += 1
            self._once_stored(lambda: self._send(replace(self._made, again=True), order.save))
        elif order.save:
            self._once_stored(lambda: self._train(storing=[self.step]), but=1)
        else:
            self._train(storing=[])

    def meet_error(self, cause: str) -> None:
        self.facts.error = cause
        self.end(m.Outcome("failed", cause, in_task=True))

    def _fails_to_load(self) -> bool:
        work = self.work
        folder = Path(work.location, work.checkpoint or "none")
        if folder.exists() and has_changed(folder, work.checksum):
            self.end(m.Outcome("damaged"))
        elif "unloadable" in self.world.truth.damaged.get(work.checkpoint or "", ""):
            self.end(m.Outcome("failed", "UnpicklingError", in_task=True))
        return self.decided

    def _once_stored(self, then: Callable[[], None], but: int = 0) -> None:
        """Wait for all `but` so many checkpoints. That time is not the task's."""
        self.working = False
        if len(self._unstored) <= but:
            return then()
        self._left, self._then = 1, lambda: self._once_stored(then, but)

    def _train(self, storing: list[int]) -> None:
        self._unstored += storing
        self.working, self.facts.silent = True, 0
        self._left, self._then = self.point.seconds, self._finish_step
        if not self._had_data or self.step == self.world.setup.steps:
            self._left = 1

    def end(self, outcome: m.Outcome, after: int | None = None) -> None:
        """End the task. What it started lives a little longer."""
        if not self.decided:
            self.facts.note(outcome)
            self.news.append(outcome)
            self.decided, self.working, self.memory, self._unstored = True, False, 0, []
            self._left, self._then = after or self.world.rng.choice([1, 1, 1, 3]), self.die

    def die(self) -> None:
        self.end(LOST)
        self.alive = False

    def _take(self, memory: int) -> None:
        self.memory = self.peak = memory

    def _say_hello(self) -> None:
        node = self.host.node.id if self.host.node else ""
        self.news.append(m.Started([Worker(0, node, [str(self.gpu)], self.host.name)], self.mark))

    def _finish_step(self) -> None:
        world, step = self.world, self.step + 1
        if not self._had_data or world.broken == "for all":
            self.facts.starved = True
            return self.end(m.Outcome("failed", "OSError: no data", in_task=True))
        flaw = self.point.flaw if step == self.point.flaw_at else None
        if flaw and flaw != "crawls":
            self.facts.flaw = flaw
            world.counts[f"point {flaw}"] += 1
        if flaw in ("raises", "refuses"):
            kind: m.OutcomeKind = "failed" if flaw == "raises" else "misconfigured"
            self.end(m.Outcome(kind, "ValueError: bad point", in_task=True))
        elif flaw == "crashes":
            self.end(LOST)
        elif flaw == "hogs":
            self._take(HEAVY)
            self._left, self._then = 1, lambda: self._take(2 * HOST_MEMORY)
        elif flaw != "hangs" and step > world.setup.steps:
            self._once_stored(lambda: self.end(m.Outcome("returned")))
        elif flaw != "hangs":
            self._report(step, diverged=flaw == "diverges")

    def _report(self, step: int, diverged: bool) -> None:
        world, setup = self.world, self.world.setup
        # No two attempts agree, so a value or a checkpoint shows which of them it came from.
        loss = None if diverged else self.point.losses[step - 1] + world.rng.random() / 10
        size = self.point.size + self.point.growth * (step + world.rng.random())
        last = setup.marks_last and step == setup.steps
        self.step, self.working = step, False
        self._made = made = m.Step(step, {"val/loss": loss, "size": size}, None, last)
        if not setup.storing:
            self._send(made, save=step % setup.save_every == 0)
        elif last or (self._cheap and setup.small):
            self._once_stored(lambda: self._send(made, save=True))
        else:
            self._send(replace(made, offered=True), save=False)

    def _send(self, step: m.Step, save: bool) -> None:
        if save and not self.work.probe:
            stored = self._store(step.step)
            step = replace(step, checkpoint=stored.checkpoint, size=stored.size, cost=stored.cost)
            step = replace(step, checksum=stored.checksum)
        loss, size = step.metrics.values()
        self.report = Report(step.step, loss, step.checkpoint, self._weights(step.step), size)
        self.news.append(step)

    def _weights(self, step: int) -> bytes:
        return f"{self.work.number} {step} {self.mark}".encode()

    def _store(self, step: int) -> m.Stored:
        world, work, content = self.world, self.work, self._weights(step)
        path = checkpoint_path(work.number, step, work.attempt)
        world.truth.writes(path, content)
        os.makedirs(f"{work.location}/{path}", exist_ok=True)
        with open(f"{work.location}/{path}/weights", "wb", buffering=0) as file:
            file.write(content)
        world.counts["checkpoints written while cut off"] += not self.host.reachable
        summed = checksum(Path(work.location, path))
        return m.Stored(step, path, (1, len(content)), world.setup.storing / 10, summed)


class World:
    embedded = False

    def __init__(self, setup: Setup, truth: Truth, rng: Random, counts: Counter[str]) -> None:
        self.setup, self.truth, self.rng, self.counts = setup, truth, rng, counts
        self.now, self.clock_error = 0, 0.0
        self.watched = True  # a supervisor counts working time only while the driver polls it
        self.broken: str | None = None  # "for new trials" or "for all"
        self.hosts = [Host(f"host-{n}", None) for n in range(setup.hosts)]
        self.supervisors: dict[str, Supervisor] = {}
        self.processes: list[Process] = []  # that are alive
        self.marks: list[Process] = []
        self._agenda: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)
        for host in self.hosts:
            self._join(host)

    def wall(self) -> float:
        return 1.7e9 + self.now + self.clock_error

    def nodes(self) -> list[Node]:
        gpus, away = self.setup.gpus, [host.name for host in self.hosts if not host.node]
        coming = [Node(name, name, 2 * gpus, gpus, live=False) for name in away]
        return [host.node for host in self.hosts if host.node] + coming * self.setup.autoscales

    def free(self) -> dict[str, dict[str, float]]:
        used = {supervisor.host for supervisor in self.supervisors.values()}
        return {h.node.id: {"CPU": h.node.cpus} for h in self.hosts if h.node and h not in used}

    def end_tree(self, node: str, mark: int) -> Callable[[], bool]:
        process, host = self.marks[mark], self.marks[mark].host
        return lambda: bool(
            host.reachable and host.node and host.node.id == node and not process.alive
        )

    def advance(self) -> None:
        self.now += 1
        for action in self._agenda.pop(self.now, ()):
            action()
        for process in self.processes:
            if process.alive:
                process.tick()
        self.processes = [process for process in self.processes if process.alive]
        for host in self.hosts:
            held = sum([process.memory for process in self.processes if process.host is host])
            host.full_for = host.full_for + 1 if held > HOST_MEMORY else 0
            if host.full_for > _FILLING:
                self._kill_for_memory(host)

    def skip(self, seconds: int) -> None:
        """Let a long time pass without the driver. After a minute, all waits for it."""
        self.watched = False
        for _ in range(min(seconds, 60)):
            self.advance()
        rest = max(0, seconds - 60)
        self._agenda = defaultdict(list, {at + rest: due for at, due in self._agenda.items()})
        self.now, self.watched = self.now + rest, True

    def place(self, supervisor: Supervisor) -> None:
        """Grant a request as Ray does, which knows its reservations and nothing of processes."""
        whole, excluded = supervisor.request.nodes, supervisor.request.excluded
        pinned = [node for node in whole if node.live]
        taken = {(other.host, other.gpu) for other in self.supervisors.values()}
        free = [
            (host, gpu)
            for host in self.hosts
            if host.node and host.reachable and host.node.id not in excluded
            if not pinned or host.node in pinned
            for gpu in range(1 if whole else self.setup.gpus)
            if (host, gpu) not in taken
        ]
        if free:
            supervisor.host, supervisor.gpu = self.rng.choice(free)
            supervisor.starting = self.rng.choice([0, 1, 1, 3])

    def launch(self, supervisor: Supervisor, work: m.Assignment) -> None:
        assert supervisor.host
        for other in self.processes:
            if other.alive and other.began:
                twice = other.work.key == work.key and not work.probe
                require(not twice, f"trial {work.number} runs twice at once")
                shared = (other.host, other.gpu) == (supervisor.host, supervisor.gpu)
                require(not shared, f"the slot of trial {other.work.number} is given out too soon")
        supervisor.process = Process(self, work, supervisor.host, supervisor.gpu)
        self.processes.append(supervisor.process)
        self.marks.append(supervisor.process)

    def kill_supervisor(self, supervisor: Supervisor, outcome: m.Outcome, linger: int = 1) -> None:
        if supervisor.death is None:
            supervisor.death = outcome
            if process := supervisor.process:
                process.facts.note(outcome)
                process.end(outcome, after=linger)
            else:
                self.truth.failed_starts += 1

    def lose_node(self, host: Host) -> None:
        """Kill a host's raylet. Its trials are orphans for some seconds."""
        host.reachable = False
        for supervisor in self._on(host):
            self.kill_supervisor(supervisor, LOST, linger=self.rng.randint(1, int(LEASE)))
        self._later(self.rng.randint(1, 10), lambda: self._give_up(host))

    def cut_off(self, host: Host, mended: bool) -> None:
        """Its trials go on until their lease ends, whether Ray notices sooner or later."""
        host.reachable = False
        if mended:
            return self._later(self.rng.randint(1, 10), lambda: setattr(host, "reachable", True))
        for process in self.processes:
            if process.host is host:
                self._later(int(LEASE) + self.rng.randint(1, 3), process.die)
        self._later(self.rng.randint(3, 30), lambda: self._give_up(host))

    def drop_driver(self) -> None:
        """End the driver's actors, where Ray can reach them."""
        for supervisor in self.supervisors.values():
            if process := supervisor.process:
                self._end_orphan(process)
        self.supervisors = {}

    def _end_orphan(self, process: Process) -> None:
        if process.host.reachable:
            process.end(m.Outcome("stopped"), after=1)
        elif process.alive:
            self._later(1, lambda: self._end_orphan(process))
        # Ray keeps the reservation of an actor that it cannot reach, and frees it with the actor.
        if process.host.reachable and process.host.node:
            process.alive = False

    def _give_up(self, host: Host) -> None:
        host.node = None
        for supervisor in self._on(host):
            if supervisor.process:
                supervisor.process.facts.note(LOST)
            else:
                self.truth.failed_starts += 1
            supervisor.death = supervisor.death or LOST
        self._later(self.rng.randint(int(LEASE) + 2, 40), lambda: self._join(host))

    def _join(self, host: Host) -> None:
        gpus = self.setup.gpus
        host.node, host.reachable = Node(f"{host.name}@{self.now}", host.name, 2 * gpus, gpus), True

    def _kill_for_memory(self, host: Host) -> None:
        """Kill any process or supervisor there: Ray does not look for the largest."""
        victims = [s for s in self._on(host) if not (s.death or (s.process and s.process.decided))]
        if not victims:
            return
        victim = self.rng.choice(victims)
        hog = victim.process and victim.process.facts.flaw == "hogs"
        self.counts[f"memory kill of a {'hog' if hog else 'neighbour'}"] += 1
        if victim.process and self.rng.random() < 0.7:
            victim.process.end(OUT_OF_MEMORY)
        else:
            self.kill_supervisor(victim, OUT_OF_MEMORY)

    def _on(self, host: Host) -> list[Supervisor]:
        return [supervisor for supervisor in self.supervisors.values() if supervisor.host is host]

    def _later(self, seconds: int, action: Callable[[], None]) -> None:
        self._agenda[self.now + seconds].append(action)
