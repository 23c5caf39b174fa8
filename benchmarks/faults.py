"""Strikes a sweep with faults at random moments, and checks that nothing is lost.

    python benchmarks/faults.py [--faults 100] [--seed 0] [--kinds worker,driver]

One sweep runs on three hosts, which needs root and iproute2. A second, in a bucket, takes the
store's outages. Each round has every kind of fault once, and rounds change between the modes.
A swept command has two such sweeps of its own.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import psutil
from faults_task import MARGIN, ORDERS, STEP_SECONDS, alive, complaints
from workloads import HERE, note, notes

MODES = ("single", "torch_trainer", "command")
KINDS = (
    *("worker", "driver", "move", "damage", "zeroes", "node", "raylet", "cut", "head"),
    *("freeze", "clock", "environment", *ORDERS, "outage"),
)
# Ray takes over a minute to give up a host that is cut off.
QUICK_HEALTH_CHECKS = {"RAY_health_check_timeout_ms": "3000", "RAY_health_check_period_ms": "1000"}
# The driver, with a wall clock that SIGUSR2 turns a day forward, then two back, and so on.
DRIVER = """
import itertools, runpy, signal, time
real, jumps, offset = time.time, itertools.cycle([86400, -86400]), [0]
time.time = lambda: real() + offset[-1]
signal.signal(signal.SIGUSR2, lambda *_: offset.append(next(jumps)))
runpy.run_module("sweep", run_name="__main__")
"""


class Run:
    """A sweep, and the faults that need no hosts."""

    def __init__(self, home: Path, location: str, rng: random.Random, stall: float) -> None:
        self.home, self.location, self.rng, self.stall = home, location, rng, stall
        self.log, self.output = home / "side.jsonl", home / "driver.log"
        for name in ("locks", "orders"):
            (home / name).mkdir(parents=True)
        for name in ("data", "side.jsonl"):
            (home / name).touch()
        self.mode, self.trials, self.found = "", 100_000, []
        self.driver: Any = None

    def start(self, command: list[str], task: list[str]) -> Any:
        words = [*command, "cluster.cpus=2", *task]
        with self.output.open("a") as output:
            return psutil.Popen(words, cwd=HERE, stdout=output, stderr=output)

    def send(self, number: int) -> None:
        self.driver.send_signal(number)

    def drive(self) -> None:
        task = ["task=faults_task.trial", f"mode={self.mode}"]
        if self.mode == "command":  # under a shell, so that it is no fork of a warm process
            task = ["--", "sh", "-c", f'{sys.executable} faults_task.py "$@"; exit', "sh"]
        self.driver = self.start(
            [
                *(sys.executable, "-c", DRIVER, "+x=interval(0,1)", f"+home={self.home}"),
                *("searcher=random", "pruner=none", "sweep.metric=val/loss"),
                *(f"sweep.dir={self.location}", f"sweep.trials={self.trials}"),
                *("sweep.retries=20", "sweep.keep_unfinished=100"),
                f"sweep.shared=[{self.home}]",  # trials take their orders from there
                f"sweep.stall_timeout={self.stall}",
            ],
            task,
        )

    def stop(self, number: int = signal.SIGKILL) -> None:
        if self.driver and self.driver.poll() is None:
            self.send(number)
            self.driver.wait(120)

    def wait(self, condition: Callable[[], Any], driven: bool = True) -> None:
        deadline = time.monotonic() + 240
        while not condition():
            if time.monotonic() > deadline or (driven and self.driver.poll() is not None):
                raise SystemExit(f"The sweep stopped or hangs:\n{self.output.read_text()[-4000:]}")
            time.sleep(0.05)

    def at_work(self) -> dict[str, Any]:
        """Wait for a report, and then a random moment. Gives the latest note of work."""
        seen = len(notes(self.log, "acknowledged"))
        self.wait(lambda: len(notes(self.log, "acknowledged")) > seen)
        time.sleep(self.rng.uniform(0, 2 * STEP_SECONDS))
        return notes(self.log, "working")[-1]

    def strike(self, kind: str, mode: str) -> None:
        if mode != self.mode:
            self.stop(signal.SIGTERM)
            self.mode = mode
            self.drive()
        fault = partial(self.order, kind) if kind in ORDERS else getattr(self, f"strike_{kind}")
        while fault(self.at_work()) is False:  # it came too late
            pass

    def order(self, kind: str, _: Any) -> None:
        orders = self.home / "orders"
        before = set(orders.iterdir())
        (orders / "draft").write_text(kind)
        waiting = (orders / "draft").rename(orders / "next")
        self.wait(lambda: not waiting.exists())
        (taken,) = set(orders.iterdir()) - before
        self.wait(lambda: self.state().trials[int(taken.name)].finished)

    def state(self) -> Any:
        from sweep.record.journal import load_state
        from sweep.record.location import open_folder

        return load_state(open_folder(self.location))

    def finish(self) -> Iterator[str]:
        """Leave a few trials beyond those begun, let the sweep end, and judge it."""
        self.at_work()
        self.stop(signal.SIGTERM)
        self.trials = len(self.state().trials) + 3
        self.drive()
        if self.driver.wait(600):
            raise SystemExit(f"The sweep failed:\n{self.output.read_text()[-4000:]}")
        yield from self.found
        yield from complaints(self.home, self.location, self.trials)


class InBucket(Run):
    def __init__(self, home: Path, rng: random.Random, stall: float, stack: ExitStack) -> None:
        from support import s3

        self.store = stack.enter_context(s3.flaky(stack.enter_context(s3.serve())))
        stack.enter_context(self.store.environment())
        super().__init__(home, self.store.url("faults"), rng, stall)
        stack.callback(self.stop)

    def strike_outage(self, _: Any) -> None:
        self.store.fail(seconds=self.rng.uniform(4, 1.5 * self.stall)).sit_out()


class OnHosts(Run):
    """A sweep on a head, a host with one slot, and a host with two."""

    def __init__(self, home: Path, rng: random.Random, stall: float, stack: ExitStack) -> None:
        from support.hosts import hosts

        super().__init__(home, str(home / "sweep-0"), rng, stall)
        self.lan, self.moves = stack.enter_context(hosts(home)), 0
        self.workers: dict[str, tuple[Any, int]] = {}
        self.form()

    def form(self) -> None:
        self.lan.address = None
        self.head = self.lan.add(cpus=0, env=QUICK_HEALTH_CHECKS)
        for slots in (1, 2):
            self.add(slots)

    def add(self, slots: int, **variables: str) -> None:
        host = self.lan.add(slots, slots, variables)
        self.workers[host.name] = host, slots

    def replace(self, name: str, **variables: str) -> None:
        host, slots = self.workers.pop(name)
        host.power_off()
        self.add(slots, **variables)

    def order(self, kind: str, work: Any) -> None:
        """Limit a host's memory only while a trial floods it, as Ray counts the whole machine's."""
        if kind != "memory":
            return super().order(kind, work)
        memory = psutil.virtual_memory()
        limit = str(1 - (memory.available - MARGIN) / memory.total)
        self.replace(self.largest(), RAY_memory_usage_threshold=limit)
        super().order(kind, work)
        self.replace(self.largest())

    def largest(self) -> str:
        return max(self.workers, key=lambda name: self.workers[name][1])

    def start(self, command: list[str], task: list[str]) -> Any:
        words = [*self.head.enter(HERE), *command, self.lan.setting, *task]
        with self.output.open("a") as output:
            return psutil.Popen(words, env=self.lan.env, stdout=output, stderr=output)

    def send(self, number: int) -> None:
        self.wait(self.driver.children)
        self.driver.children()[0].send_signal(number)  # its parent is nsenter

    def process_of(self, work: dict[str, Any]) -> Any:
        host, _ = self.workers.get(work["host"], (None, 0))
        return host and host.processes().get(work["pid"])

    def must_end(self, what: str, seconds: float, gone: Callable[[], bool]) -> None:
        began = time.monotonic()
        self.wait(gone, driven=False)
        if (took := time.monotonic() - began) > seconds:
            self.found.append(f"A trial outlived {what} by {took:.0f} s")

    def must_stop(self, saying: str) -> None:
        before = self.output.stat().st_size
        self.wait(lambda: self.driver.poll() is not None, driven=False)
        said = self.output.read_bytes()[before:].decode()
        if self.driver.returncode != 1 or saying not in said:
            self.found.append(f"Status {self.driver.returncode} after:\n{said[-2000:]}")

    def strike_worker(self, work: dict[str, Any]) -> bool:
        with suppress(psutil.NoSuchProcess, AttributeError):
            self.process_of(work).kill()
            return True
        return False

    def strike_driver(self, _: Any) -> None:
        self.stop()
        self.drive()

    def strike_move(self, _: Any) -> None:
        self.stop()
        self.moves += 1
        old = Path(self.location)
        self.location = str(old.rename(self.home / f"sweep-{self.moves}"))
        self.drive()
        self.must_end("its driver", 15, lambda: not alive(self.home))
        if old.exists():
            self.found.append(f"{old} was made again")

    def strike_zeroes(self, work: Any) -> bool:
        return self.strike_damage(work, same_size=True)

    def strike_damage(self, _: Any, same_size: bool = False) -> bool:
        self.stop()
        victims = [t for t in self.state().trials if not t.finished and t.resume_point]
        for victim in victims[:1]:
            self.wait(lambda: not alive(self.home), driven=False)
            note(str(self.log), "damaged", trial=victim.number)
            file = Path(self.location, victim.resume_point.checkpoint, "state")
            cuts = (partial(os.truncate, file, n) for n in (0, 1))
            zero = partial(file.write_bytes, bytes(file.stat().st_size))
            (zero if same_size else self.rng.choice([file.unlink, *cuts]))()
        self.drive()
        return bool(victims)

    def strike_node(self, work: dict[str, Any]) -> bool:
        if struck := bool(self.process_of(work)):
            self.replace(work["host"])
        return struck

    def strike_raylet(self, work: dict[str, Any]) -> bool:
        if struck := bool(self.process_of(work)):
            self.workers[work["host"]][0].kill("raylet")
            self.must_end("its raylet", 15, lambda: not self.process_of(work))
            self.replace(work["host"])
        return struck

    def strike_cut(self, work: dict[str, Any]) -> bool:
        if struck := bool(self.process_of(work)):
            self.workers[work["host"]][0].cut()
            self.wait(lambda: self.state().trials[work["trial"]].finished)
            self.replace(work["host"])
        return struck

    def strike_head(self, _: Any) -> None:
        self.head.kill("gcs_server")
        self.must_stop("The head of the Ray cluster")
        self.must_end("its driver", 15, lambda: not alive(self.home))
        for host in (self.head, *(host for host, _ in self.workers.values())):
            host.power_off()
        self.workers = {}
        self.form()
        self.drive()

    def strike_freeze(self, _: Any) -> None:
        def attempts() -> list[int]:
            return [len(trial.attempts) for trial in self.state().trials]

        self.send(signal.SIGSTOP)
        # By their processes, as the fault before this one may just have killed one.
        latest = {work["trial"]: work for work in notes(self.log, "working")[-20:]}
        numbers, before = [n for n, work in latest.items() if self.process_of(work)], attempts()
        time.sleep(self.stall * self.rng.uniform(1.2, 2.5))
        self.driver.resume()  # nsenter stops and goes on with its child
        self.wait(lambda: all(self.state().trials[number].finished for number in numbers))
        if any(attempts()[number] > before[number] for number in numbers):
            self.found.append(f"A frozen driver lost one of the trials {numbers}")

    def strike_clock(self, _: Any) -> None:
        for _ in range(2):
            self.send(signal.SIGUSR2)
            self.at_work()

    def strike_environment(self, _: Any) -> None:
        (self.home / "data").unlink()
        self.must_stop("its environment is broken")
        (self.home / "data").touch()
        self.drive()


def main() -> None:
    sys.path.append(str(HERE.parent / "tests"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS)
    parser.add_argument("--modes", type=lambda text: text.split(","), default=MODES)
    parser.add_argument("--stall", type=float, default=20, help="sweep.stall_timeout")
    parser.add_argument("--keep", type=Path, help="a new folder for the sweep and its logs")
    args = parser.parse_args()
    rng, kinds = random.Random(args.seed), args.kinds
    rounds = ((kind, mode) for mode in cycle(args.modes) for kind in rng.sample(kinds, len(kinds)))
    drawn, found, trials = list(islice(rounds, args.faults)), [], 0
    for swept, place in product(("task", "command"), (OnHosts, InBucket)):
        name, sweep = f"{place.__name__}-{swept}", (place is InBucket, swept == "command")
        faults = [
            (kind, mode) for kind, mode in drawn if (kind == "outage", mode == "command") == sweep
        ]
        with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
            if faults:
                run = place((args.keep or Path(temporary)) / name, rng, args.stall, stack)
                for kind, mode in faults:
                    print(time.strftime("%X"), mode, kind, *run.found[-1:], file=sys.stderr)
                    run.strike(kind, mode)
                found += (f"{name}: {complaint}" for complaint in run.finish())
                trials += run.trials
                print(f"{name} has ended", *found, sep="\n", file=sys.stderr)
    for (kind, mode), times in sorted(Counter(drawn).items()):
        print(f"{kind:<12} {mode:<14} {times} times")
    if found:
        raise SystemExit("\n".join(found))
    print(f"{trials} trials ended as they should. Nothing was lost, left or run twice at once.")


if __name__ == "__main__":
    main()
