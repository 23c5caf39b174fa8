"""Kills the driver, a worker or a node at random moments, and checks that nothing is lost.

    python benchmarks/faults.py [--faults 50] [--seed 0]

One sweep runs on a two-node Ray. After each kill of its driver it is resumed, in the mode that has
had fewer faults. The verdict comes from the task's own side log.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from workloads import HERE, note, notes

STEPS, STEP_SECONDS = 4, 0.4
NODE = {"cpus": 1, "gpus": 1}


def trial(cfg: Any) -> None:
    import sweep

    me = sweep.current_trial()
    note(cfg.log, "start", trial=me.number, step=me.step, x=cfg.x)
    if me.checkpoint and (me.checkpoint / "state").read_text() != f"{me.number} {me.step}":
        raise ValueError("resumed from the wrong checkpoint")
    for step in range(me.step + 1, STEPS + 1):
        note(cfg.log, "working", trial=me.number, step=step)
        time.sleep(STEP_SECONDS)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(cfg.log)) as folder:
            Path(folder, "state").write_text(f"{me.number} {step}")
            sweep.report({"val/loss": cfg.x + 1 / step}, checkpoint=folder)
        note(cfg.log, "acknowledged", trial=me.number, step=step)


class Run:
    def __init__(self, home: Path, cluster: Any, rng: random.Random, trials: int) -> None:
        self.home, self.cluster, self.rng, self.trials = home, cluster, rng, trials
        self.log = home / "side.jsonl"
        self.log.touch()
        self.nodes = list(cluster.node_ids[1:])
        self.faults: Counter[tuple[str, str]] = Counter()
        self.drive("single")

    def drive(self, mode: str) -> None:
        self.mode = mode
        settings = [
            *("task=faults.trial", "searcher=random", "pruner=none", "+x=interval(0,1)"),
            *(f"+log={self.log}", f"sweep.dir={self.home}/sweep", f"sweep.trials={self.trials}"),
            *(f"mode={mode}", f"cluster.address={self.cluster.address}", "sweep.retries=1000"),
        ]
        with open(self.home / "driver.log", "a") as output:
            command = [sys.executable, "-m", "sweep", *settings]
            self.driver = subprocess.Popen(command, cwd=HERE, stdout=output, stderr=output)

    def strike(self, kind: str) -> None:
        seen, deadline = len(notes(self.log, "working")), time.monotonic() + 300
        while len(notes(self.log, "working")) == seen:
            if self.driver.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"The sweep stopped:\n{(self.home / 'driver.log').read_text()}")
            time.sleep(0.02)
        time.sleep(self.rng.uniform(0, 2 * STEP_SECONDS))
        mode = self.mode
        if kind == "worker":
            try:
                os.kill(notes(self.log, "working")[-1]["pid"], signal.SIGKILL)
            except ProcessLookupError:  # it has just finished
                return self.strike(kind)
        elif kind == "node":
            self.cluster.kill_node(self.nodes.pop(self.rng.randrange(len(self.nodes))))
            self.nodes.append(self.cluster.add_node(**NODE))
        self.faults[mode, kind] += 1
        if kind == "driver":
            self.restart()

    def restart(self, mode: str | None = None) -> None:
        self.driver.kill()
        self.driver.wait()
        had = Counter(mode for mode, _ in self.faults.elements())
        self.drive(mode or min(("single", "torch_trainer"), key=had.__getitem__))

    def finish(self) -> None:
        """Leave a few trials beyond those begun, and let the sweep end."""
        self.driver.kill()
        self.driver.wait()
        self.trials = len(self.state().trials) + 3
        self.restart("single")
        if self.driver.wait(600):
            raise SystemExit(f"The sweep failed:\n{(self.home / 'driver.log').read_text()}")

    def state(self) -> Any:
        from sweep.record.folder import Folder
        from sweep.record.journal import load_state

        return load_state(Folder(self.home / "sweep"))

    def complaints(self) -> list[str]:
        trials, found = self.state().trials, []
        starts, working = notes(self.log, "start"), notes(self.log, "working")
        if (
            not {s["trial"] for s in starts}
            == set(range(self.trials))
            == {t.number for t in trials}
        ):
            found.append(f"The total is not {self.trials}")
        for done in notes(self.log, "acknowledged"):
            if any(
                (w["trial"], w["step"]) == (done["trial"], done["step"])
                and w["time"] > done["time"]
                for w in working
            ):
                found.append(f"Trial {done['trial']} ran step {done['step']} again")
        for each in trials:
            tried = {start["x"] for start in starts if start["trial"] == each.number}
            history = [report.metrics["val/loss"] for report in each.reports]
            expected = [[x + 1 / step for step in range(1, STEPS + 1)] for x in tried]
            if each.status != "completed" or [history] != expected:
                found.append(f"Trial {each.number} is {each.status} ({each.cause}) with {history}")
        return found


def main() -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from support.cluster import local_cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    kinds: list[str] = []
    while len(kinds) < args.faults:
        kinds += [*rng.sample(["worker", "node"], 2), "driver"]
    with tempfile.TemporaryDirectory() as name, local_cluster({"cpus": 0}, NODE, NODE) as cluster:
        run = Run(Path(name), cluster, rng, trials=100_000)
        try:
            for kind in kinds[: args.faults]:
                run.strike(kind)
            run.finish()
        finally:
            with suppress(ProcessLookupError):
                run.driver.kill()
        for (mode, kind), times in sorted(run.faults.items()):
            print(f"{mode:<14} {kind:<7} killed {times} times")
        if complaints := run.complaints():
            raise SystemExit("\n".join(complaints))
        print(f"{run.trials} trials completed; no acknowledged step was lost or run again.")


if __name__ == "__main__":
    main()
