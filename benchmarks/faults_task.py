"""The task or command that `faults.py` sweeps, and the judge of its side log."""

import argparse
import errno
import fcntl
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from workloads import note, notes

STEPS, STEP_SECONDS = 4, 0.4
# What a trial may be told to do from one step on, and how it must then end.
ORDERS = {
    "bad point": ("failed", "a bad point"),
    "hang": ("timed_out", "stall_timeout"),
    "memory": ("failed", "Out of memory"),
    "flood": ("completed", ""),
    "passing error": ("completed", ""),
    "late error": ("completed", "after training"),
}
MARGIN = 3 * 2**30  # that a host with a memory limit has free


def trial(cfg: Any) -> None:
    import sweep

    me, home = sweep.current_trial(), Path(cfg.home)
    (home / "data").read_text()
    if me.dir.name == "probe":
        return sweep.report({"val/loss": cfg.x + 1})

    def log(event: str, **facts: Any) -> None:
        note(f"{home}/side.jsonl", event, trial=me.number, host=socket.gethostname(), **facts)

    # Each lock is free only when the trial's process and its detached child have both ended.
    names = [f"trial {me.number}"]
    if gpu := os.environ.get("CUDA_VISIBLE_DEVICES"):
        names.append(f"GPU {gpu} of {socket.gethostname()}")
    locks = [os.open(home / "locks" / name, os.O_CREAT) for name in names]
    for name, lock in zip(names, locks, strict=True):
        if not _take(lock):
            log("twice", name=name)
    subprocess.Popen(["sleep", "3600"], pass_fds=locks, start_new_session=True)

    log("start", step=me.step, x=cfg.x)
    if me.checkpoint and (me.checkpoint / "state").read_text() != f"{me.number} {me.step}":
        raise ValueError("resumed from the wrong checkpoint")
    for step in range(me.step + 1, STEPS + 1):
        (home / "data").read_text()
        log("working", step=step)
        Path("out").mkdir(exist_ok=True)  # in its working copy
        Path("out/step").write_text(str(step))
        _obey(home / "orders", me.number, reported=step > me.step + 1)
        time.sleep(STEP_SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(f"{me.number} {step}")
            sweep.report({"val/loss": cfg.x + 1 / step}, checkpoint=folder)
        log("acknowledged", step=step)
    if (order := home / "orders" / str(me.number)).exists() and order.read_text() == "late error":
        raise RuntimeError("an error after training")
    (home / "whole").touch()


def _take(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _obey(orders: Path, number: int, reported: bool) -> None:
    mine, limited = orders / str(number), "RAY_memory_usage_threshold" in os.environ
    # An error is retried only in an attempt that has reported, and a late one needs a whole peer.
    fits = {"memory": limited, "passing error": reported, "bad point": reported}
    fits["late error"] = reported and (orders.parent / "whole").exists()
    with suppress(FileNotFoundError):
        if not mine.exists() and fits.get((orders / "next").read_text(), True):
            (orders / "next").rename(mine)
    match mine.read_text() if mine.exists() else None:
        case "bad point":
            raise ValueError("a bad point")
        case "passing error" if not (met := orders.parent / f"met-{number}").exists():
            met.touch()
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        case "hang":
            threading.Event().wait()
        case "flood":
            for line in range(30_000):
                print("line", line)
        case "memory" if limited:
            held = []
            while len(held) < 2 * MARGIN >> 26:
                held.append(b"x" * 2**26)
                time.sleep(0.02)
            raise AssertionError("nothing stopped this trial")
        case "memory":
            raise MemoryError


def alive(home: Path) -> list[str]:
    """Name the trials and GPUs whose processes live."""
    names = []
    for path in (home / "locks").iterdir():
        with path.open() as lock:
            names += [] if _take(lock.fileno()) else [path.name]
    return names


def complaints(home: Path, location: str, total: int) -> Iterator[str]:
    """Compare a finished sweep with the side log."""
    from sweep.record.checkpoints import best_checkpoint
    from sweep.record.journal import load_state
    from sweep.record.location import open_folder

    folder, log = open_folder(location), home / "side.jsonl"
    state = load_state(folder)
    starts, working, damaged = (notes(log, event) for event in ("start", "working", "damaged"))
    acknowledged = notes(log, "acknowledged")
    yield from (f"{line['name']} was in use twice at once" for line in notes(log, "twice"))
    yield from (f"A process of {name} is left" for name in alive(home))
    if not {s["trial"] for s in starts} == set(range(total)) == {t.number for t in state.trials}:
        yield f"The total is not {total}"
    for done in acknowledged:
        same = [w for w in working if (w["trial"], w["step"]) == (done["trial"], done["step"])]
        excused = any(d["trial"] == done["trial"] and d["time"] > done["time"] for d in damaged)
        if same[-1]["time"] > done["time"] and not excused:
            yield f"Trial {done['trial']} ran step {done['step']} again"
    scores = {}
    for each in state.trials:
        order = home / "orders" / str(each.number)
        status, cause = ORDERS[order.read_text()] if order.exists() else ("completed", "")
        tried = {start["x"] for start in starts if start["trial"] == each.number}
        # Not its last acknowledged step: a kill may come between the journal and that note.
        begun = [line["step"] for line in working if line["trial"] == each.number]
        steps = STEPS if status == "completed" else max(begun[-1:], default=1) - 1
        history = [report.metrics["val/loss"] for report in each.reports]
        expected = [[x + 1 / step for step in range(1, steps + 1)] for x in tried]
        if each.status != status or cause not in (each.cause or "") or [history] != expected:
            found = f"{each.status} ({each.cause}) with {history}"
            yield f"Trial {each.number} is {found}, and should be {status} after steps {begun}"
        elif status == "completed":
            scores[each.number] = history[-1]
        elif history and not folder.exists(each.reports[-1].checkpoint):
            yield f"Trial {each.number} has lost its last checkpoint"
    if state.best.number != min(scores, key=scores.__getitem__):
        yield f"Trial {state.best.number} is not the right winner"
    elif not best_checkpoint(folder, state.best):
        yield "The winner has lost its checkpoint"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    parser.add_argument("--home")
    trial(parser.parse_args())
