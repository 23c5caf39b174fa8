"""One schedule: a sweep, the faults that strike it, and a user who resumes until it is done."""

import hashlib
import shutil
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.simulation.driver import Driver, Killed, MortalJournal
from benchmarks.simulation.setup import Setup, draw_setup
from benchmarks.simulation.truth import Truth, Violation, require
from benchmarks.simulation.world import LOST, World

import sweep
from sweep.errors import SweepError
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.state import SweepState

FAULTS = {
    "process killed": 12,
    "supervisor killed": 8,
    "supervisor silent": 0.3,
    "node lost": 6,
    "host cut off": 10,
    "host cut off briefly": 5,
    "environment broken": 10,
    "driver frozen": 8,
    "clock jump": 8,
    "checkpoint damaged": 10,
    "checkpoint zeroed": 8,
    "checkpoint unloadable": 8,
    "passing error": 12,
    "driver killed": 20,
    "driver interrupted": 4,
}
_MOST_TURNS = 6000  # of one run; a silent supervisor takes 600
_MOST_STOPS = 14  # that no fault explains; each point may stop the sweep once


class Interrupted(BaseException):
    """Ctrl-C."""


class Schedule:
    def __init__(
        self,
        seed: int,
        folder: Path,
        verbose: bool = False,
        calm: bool = False,
        setup: Setup | None = None,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._rng = rng = Random(seed)
        self._folder, self._verbose = folder, verbose
        self._setup = setup or draw_setup(seed, folder, rng)
        self._truth = Truth(self._setup, self.counts)
        self._world = World(self._setup, self._truth, rng, self.counts)
        self._faults = rng.choices(list(FAULTS), list(FAULTS.values()), k=rng.randint(1, 10))
        self._faults *= not calm
        self.decisions, self.traits = self._truth.decisions, self._setup.traits
        self._pace = rng.choice([0.05, 0.1, 0.3])
        self._turns = 0

    def play(self) -> None:
        """Raise `Violation` if an invariant breaks."""
        shutil.rmtree(self._folder, ignore_errors=True)
        setup = self._setup
        self._log((setup.options, setup.steps, setup.marks_last, setup.storing, setup.small))
        self._log(
            (setup.traits, setup.hosts, setup.gpus, setup.bad_gpu, setup.job.settings.resources)
        )
        world, rng, truth = self._world, self._rng, self._truth
        state, stops, retries = None, 0, rng.choice([0, 0, 1, 2])
        retry_failed = False
        while True:
            faults, broken = self._faults.copy(), world.broken or world.bad_gpu
            state, ending = self._run(state, retry_failed)
            retry_failed = retries > 0 and rng.random() < 0.5
            retries -= retry_failed
            self.counts["resumes with retry_failed"] += retry_failed
            done = ending == "finished" or (ending == "failed" and truth.fruitless)
            if done and not retry_failed:
                break
            stops += ending == "failed" and not broken and faults == self._faults
            require(stops <= _MOST_STOPS, "the sweep is blocked: every resume stops")
            self._between_runs()
        replayed = load_state(Folder(self._folder), self._log)
        require(replayed == state, "the journal's replay differs from the live state")
        truth.check_reports(replayed)
        truth.check_result(sweep.load(self._folder))

    def _run(self, before: SweepState | None, retry_failed: bool) -> tuple[SweepState, str]:
        world, truth, self._turns = self._world, self._truth, 0
        truth.start_run()
        self.counts["runs of a driver"] += 1
        with MortalJournal(world, self._log) as journal:
            self._journal, driver = journal, Driver(world, journal, self._log)
            if before:
                require(journal.state == before, "the journal's replay differs from the live state")
                truth.check_reports(journal.state)
                if self._faults[-1:] == ["driver killed"] and self._rng.random() < 0.3:
                    self._strike(self._faults.pop(), starting=True)
            stopped = ev.DriverStopped("finished", time=0)
            try:
                try:
                    driver.run(retry_failed, self._on_turn)
                except Interrupted:
                    stopped.state = "interrupted"
                except SweepError as error:
                    self._log(error)
                    truth.check_stop(error, bool(world.broken))
                    stopped.state = "failed"
                stopped.time = world.wall()
                driver.close(stopped)
                ending: str = stopped.state
            except Killed as killed:
                self._log(killed)
                self.counts[str(killed)] += 1
                journal.state.interrupt()
                ending = "killed"
        world.drop_driver()
        truth.check_removals()
        truth.end_run()
        return journal.state, ending

    def _between_runs(self) -> None:
        world, rng = self._world, self._rng
        world.skip(rng.choice([3, 3, 8, 3600]))
        if rng.random() < 0.7:
            world.broken = None
        if world.bad_gpu and rng.random() < 0.5:
            world.bad_gpu = None
        while self._faults and self._faults[-1] in _WITHOUT_A_DRIVER and rng.random() < 0.7:
            self._strike(self._faults.pop())
        # The engine takes what was killed on its own host to be gone by the time of a resume.
        while any(process.host is world.hosts[0] for process in world.processes):
            world.skip(1)

    def _on_turn(self) -> None:
        self._turns += 1
        require(self._turns < _MOST_TURNS, "the sweep hangs")
        if any(host.full_for == 1 for host in self._world.hosts) and self._rng.random() < 0.1:
            self._strike("driver frozen")  # so it learns of the kills before it knows the hog
        while self._faults and self._rng.random() < self._pace:
            self._strike(self._faults.pop())

    def _strike(self, fault: str, starting: bool = False) -> None:
        self._log(fault.upper())
        world, rng = self._world, self._rng
        placed = [s for s in world.supervisors.values() if s.host and s.host.reachable]
        # The first host is the head, and the driver's.
        hosts = [host for host in world.hosts[1:] if host.reachable]
        hosts = [host for host in hosts if any(s.host is host for s in placed)] or hosts
        match fault:
            case "process killed" if running := [p for p in world.processes if not p.decided]:
                rng.choice(running).end(LOST)
            case "supervisor killed" if placed:
                world.kill_supervisor(rng.choice(placed), LOST, linger=rng.choice([1, 3, 12]))
            case "supervisor silent" if busy := [s for s in placed if s.process]:
                rng.choice(busy).wedged = True
            case "node lost" if hosts:
                world.lose_node(rng.choice(hosts))
            case "host cut off" | "host cut off briefly" if hosts:
                if rng.random() < 0.3:  # chance alone seldom puts a resume within the lease
                    self._faults.append("driver killed")
                world.cut_off(rng.choice(hosts), mended=fault.endswith("briefly"))
            case "environment broken" if not world.broken:
                world.broken = rng.choice(["for new trials", "for all"])
            case "driver frozen":
                world.skip(rng.choice([3, 8, 30, 50_000]))
            case "clock jump":
                world.clock_error += rng.choice([-86_400, -40, 40, 86_400])
            case "checkpoint damaged" | "checkpoint zeroed" | "checkpoint unloadable":
                if not self._damage(fault):
                    return
            case "passing error" if running := [p for p in world.processes if p.working]:
                rng.choice(running).meet_error(rng.choice(["OSError: stale", "TimeoutError"]))
            case "driver killed":
                moment = rng.choice(["before", "in", "after", "after", None])
                if not (moment or starting):
                    self._journal.die("between turns")
                self._journal.doom = rng.randrange(4), moment or "after"
                return
            case "driver interrupted":
                self.counts[fault] += 1
                raise Interrupted
            case _:
                return
        self.counts[fault] += 1

    def _damage(self, fault: str) -> bool:
        """Spoil a trial's newest checkpoint, and kill the trial so that it is wanted."""
        world, truth = self._world, self._truth
        newest = {n: t.newest for n, t in enumerate(truth.trials) if not t.ending or t.failed}
        paths = [(n, r.checkpoint) for n, r in newest.items() if r and r.checkpoint]
        paths = [(n, path) for n, path in paths if (self._folder / path / "weights").exists()]
        if not paths:
            return False
        number, path = self._rng.choice(paths)
        truth.damaged[path] = truth.damaged.get(path, "") + fault
        file = self._folder / path / "weights"
        match self._rng.randrange(4):
            case _ if fault == "checkpoint zeroed":
                file.write_bytes(bytes(file.stat().st_size))
            case _ if fault == "checkpoint unloadable":
                pass
            case 0:
                shutil.rmtree(file.parent)
            case 1:
                file.unlink()
            case kept:
                file.write_bytes(file.read_bytes()[: 2 * (kept - 2)])
        for process in world.processes:
            if process.work.key == number:
                process.end(LOST)
        return True

    def _log(self, what: object) -> None:
        if self._verbose:
            print(f"{self._world.now:>6}  {what!s:.400}")


_WITHOUT_A_DRIVER = ("environment broken", "clock jump", "checkpoint damaged", "checkpoint zeroed")


def violation_in(schedule: Schedule) -> str | None:
    try:
        schedule.play()
    except Violation as violation:
        return str(violation)
    except Exception as error:
        return f"crash: {error!r}"
    return None


def play_all(seeds: range, folder: Path) -> tuple[Counter[str], dict[int, str]]:
    """Count what happened in these schedules, and give the violations by seed."""
    counts: Counter[str] = Counter()
    violations = {}
    for seed in seeds:
        if violation := violation_in(schedule := Schedule(seed, folder)):
            violations[seed] = violation
        counts += schedule.counts
    return counts, violations


def digest(seed: int, folder: Path) -> str:
    """Hash a seed's decisions, without its faults and with them. `!` marks a violation."""
    hashes = []
    for calm in (True, False):
        mark = "!" if violation_in(schedule := Schedule(seed, folder, calm=calm)) else " "
        hashes.append(hashlib.sha256(repr(schedule.decisions).encode()).hexdigest()[:10] + mark)
    return " ".join([f"{seed:<5}", *hashes, *schedule.traits]).rstrip()
