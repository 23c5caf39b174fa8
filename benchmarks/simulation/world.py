"""Hosts, supervisors and trial processes, a second at a time. It is also the cluster's view."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from random import Random

from benchmarks.simulation.setup import GPU_MEMORY, HEAVY, HOST_MEMORY, Setup
from benchmarks.simulation.truth import Report, Truth, require

from sweep.engine.dispatch import SlotRequest
from sweep.placement.model import Node
from sweep.processes.tree import LEASE
from sweep.record.checksums import checksum, has_changed
from sweep.record.events import GpuUse, Worker
from sweep.record.folder import checkpoint_path
from sweep.trial import messages as m

LOST = m.Outcome("lost", "The worker was killed")
OUT_OF_MEMORY = m.Outcome("killed_for_memory", "Out of memory")
GPU_FULL = m.Outcome("failed", "Out of memory: CUDA", in_task=True, out_of_memory=True)
BAD_GPU = {
    "faulty": m.Outcome("failed", "RuntimeError: ECC", in_task=True, device_fault=True),
    "filled": GPU_FULL,
    "raises": m.Outcome("failed", "RuntimeError: unknown", in_task=True),
}
SWITCHING = 1.1  # times the GPU's time that a process needs when it takes turns with others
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
    gpus: tuple[int, ...] = ()
    starting: int = 0  # turns of the driver until it answers
    process: "Process | None" = None
    wedged: bool = False
    death: m.Outcome | None = None


class Process:
    """One attempt, as `execute.attempt` shows it and as `trial.reporting` saves."""

    def __init__(
        self, world: "World", work: m.Assignment, host: Host, gpus: tuple[int, ...]
    ) -> None:
        self.world, self.work, self.host, self.gpus = world, work, host, gpus
        self.busy = 0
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
            self.busy += 1
        before, self._left = self._left, self._left - (self._speed() if self.working else 1)
        if self._left < 1e-9 < before:
            self._then()

    def _speed(self) -> float:
        """Processes take turns on a GPU, and all slow down once it has no idle time left."""
        if self.work.gpus >= 1 or not self.world.setup.contention:
            return 1
        rates = [each.point.utilisation for each in self.world.beside(self) if each.working]
        return min(1, 1 / (SWITCHING * sum(rates))) if len(rates) > 1 else 1

    def _usage(self) -> m.Usage:
        usage, world = m.Usage(self.seconds, self.peak), self.world
        if self.point.utilisation:
            usage = replace(usage, phases={"busy": self.busy})
        if not world.setup.nvml:
            return usage
        peak = int(min(self.point.gpu_memory, self.work.gpus, 1) * GPU_MEMORY)
        filled = [gpu for gpu in self.gpus if world.fault_of(self.host, gpu) == "filled"]
        states = {(self.host.name, str(gpu)): m.GpuState(taken=0.99) for gpu in filled}
        use = GpuUse(self.point.utilisation, peak, GPU_MEMORY)
        return replace(usage, gpu=use, gpu_states=states)

    def poll(self) -> list[m.News]:
        if self.decided and not self.news:
            return [] if self.alive else [m.Released()]
        news, self.news = [self._usage(), *self.news], []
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
        worker = Worker(0, node, list(map(str, self.gpus)), self.host.name)
        self.news.append(m.Started([worker], self.mark))

    def _finish_step(self) -> None:
        world, step = self.world, self.step + 1
        if not self._had_data or world.broken == "for all":
            self.facts.starved = True
            return self.end(m.Outcome("failed", "OSError: no data", in_task=True))
        if fault := max(world.fault_of(self.host, gpu) for gpu in self.gpus):
            self.facts.bad_gpu = fault
            world.counts[f"attempts on a GPU that is bad: {fault}"] += 1
            return self.end(BAD_GPU[fault])
        if self.point.gpu_memory > min(self.work.gpus, 1):
            self.facts.flaw = "outgrows" if self.work.gpus >= 1 else None
            world.counts["attempts that outgrow their share of a GPU"] += 1
            return self.end(GPU_FULL)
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
        self.bad_gpu = setup.bad_gpu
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
        coming = [Node(name, name, self.setup.cpus, gpus, live=False) for name in away]
        return [host.node for host in self.hosts if host.node] + coming * self.setup.autoscales

    def free(self) -> dict[str, dict[str, float]]:
        left = {host.node.id: self._left_on(host) for host in self.hosts if host.node}
        return {node: {"CPU": cpus, "GPU": sum(gpus)} for node, (cpus, gpus) in left.items()}

    def fault_of(self, host: Host, gpu: int) -> str:
        bad = self.bad_gpu
        here = bad and (self.hosts[bad.host], bad.gpu) == (host, gpu) and self.now >= bad.since
        return bad.kind if bad and here else ""

    def beside(self, process: Process) -> list[Process]:
        """List the processes on this one's GPUs, with itself."""
        same = (each for each in self.processes if each.alive and each.host is process.host)
        return [each for each in same if set(each.gpus) & set(process.gpus)]

    def idle_news(self, supervisor: Supervisor) -> list[m.News]:
        node = supervisor.host and supervisor.host.node
        holds = node and supervisor.request.holder
        return [m.Holding((node.id, str(supervisor.gpus[0])))] if node and holds else []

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
        request, shape = supervisor.request, supervisor.request.shape
        pinned = [node.id for node in request.nodes if node.live] or [request.node]
        free = []
        for host in self.hosts:
            if host.node and host.reachable and host.node.id not in request.excluded:
                cpus, gpus = self._left_on(host)
                needed = host.node.cpus if request.nodes else shape.cpus
                if cpus >= needed and pinned in ([None], [host.node.id]):
                    choices = _choices(gpus, shape.gpus)
                    free += [(host, each) for each in choices[: 1 if request.nodes else None]]
        if free:
            supervisor.host, supervisor.gpus = self.rng.choice(free)
            supervisor.starting = self.rng.choice([0, 1, 1, 3])
            self.counts["slots started"] += 1

    def _left_on(self, host: Host) -> tuple[float, list[float]]:
        cpus, gpus = float(self.setup.cpus), [1.0] * self.setup.gpus
        for each in self._on(host):
            cpus -= self.setup.cpus if each.request.nodes else each.request.shape.cpus
            for gpu in each.gpus:
                gpus[gpu] = round(gpus[gpu] - min(each.request.shape.gpus, 1), 6)
        return round(cpus, 6), gpus

    def launch(self, supervisor: Supervisor, work: m.Assignment) -> None:
        assert supervisor.host
        require(work.gpus == supervisor.request.shape.gpus, "a trial is in a slot of another size")
        supervisor.process = process = Process(self, work, supervisor.host, supervisor.gpus)
        require(len(process.gpus) == process.point.gpus, f"trial {work.number} has the wrong size")
        for other in self.processes:
            twice = other.alive and other.began and other.work.key == work.key and not work.probe
            require(not twice, f"trial {work.number} runs twice at once")
        others = [other for other in self.beside(process) if other.began]
        held = sum(min(each.work.gpus, 1) for each in (process, *others))
        numbers = [other.work.number for other in others]
        require(held < 1.001, f"the slot of trials {numbers} is given out too soon")
        self.processes.append(process)
        self.marks.append(process)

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
        self.truth.lost_hosts += 1
        for supervisor in self._on(host):
            if supervisor.process:
                supervisor.process.facts.note(LOST)
            else:
                self.truth.failed_starts += 1
            supervisor.death = supervisor.death or LOST
        self._later(self.rng.randint(int(LEASE) + 2, 40), lambda: self._join(host))

    def _join(self, host: Host) -> None:
        node = Node(f"{host.name}@{self.now}", host.name, self.setup.cpus, self.setup.gpus)
        host.node, host.reachable = node, True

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


def _choices(left: list[float], wanted: float) -> list[tuple[int, ...]]:
    """List the GPUs that Ray may give. A fraction goes to the fullest one that has the room."""
    if wanted >= 1:
        return list(combinations([gpu for gpu, room in enumerate(left) if room == 1], int(wanted)))
    least = min((room for room in left if room >= wanted), default=None)
    return [(gpu,) for gpu, room in enumerate(left) if room == least]
