"""Runs the doctor's checks, and prints them as text for a bug report."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sweep.config.settings import ClusterSettings
from sweep.launch.gpu_doctor.checks import ROWS, Doctor
from sweep.launch.gpu_doctor.isolation import Result, Status
from sweep.launch.gpu_doctor.machine import examine
from sweep.launch.gpu_doctor.run import Failure


def try_gpus(settings: ClusterSettings) -> int:
    """Give 0 only if each check that applies to this machine was made, and has passed."""
    machine, began = examine(settings), time.monotonic()
    print(*machine.lines, "", _row("check", "result", ""), sep="\n", flush=True)
    home = Path(tempfile.mkdtemp(prefix="sweep-doctor-"))
    doctor, counts = Doctor(machine, settings, home), Counter[Status]()
    try:
        (home / "project").mkdir()
        shutil.copy(Path(__file__).with_name("program.py"), home / "project")
        for name, result in _results(doctor):
            counts[result.status] += 1
            print(_row(name, *result), flush=True)
        built = next((note for run in doctor.runs for note in run.notes("epoch")), {})
    finally:
        if not counts[Status.FAILED]:
            shutil.rmtree(home, ignore_errors=True)
    tally = ", ".join(f"{counts[each]} {each.lower()}" for each in Status if counts[each])
    print(f"\n{tally}, in {time.monotonic() - began:.0f} s.")
    if built.get("cuda"):
        nccl = ".".join(map(str, built["nccl"])) if built["nccl"] else "none"
        print(f"torch has CUDA {built['cuda']} and NCCL {nccl}.")
    if counts[Status.FAILED]:
        print(f"The sweeps and their logs are in {home}")
    return int(bool(counts[Status.FAILED] or counts[Status.UNCHECKED]))


def _results(doctor: Doctor) -> Iterator[tuple[str, Result]]:
    for name, reason in doctor.machine.left_out.items():
        yield f"GPU {name}", Result(Status.UNCHECKED, reason)
    obstacle = None if doctor.machine.gpus else "no GPU is free"
    for check, names in ROWS.items():
        rows = iter(names)
        if not obstacle:
            try:
                for result in check(doctor):
                    yield next(rows), result
            except Failure as failure:
                yield next(rows), Result(Status.FAILED, str(failure))
        yield from ((name, Result(Status.UNCHECKED, obstacle or "see above")) for name in rows)
        if not (obstacle or any(run.notes("epoch") for run in doctor.runs)):
            obstacle = "no trial trains"


def _row(name: str, status: str, detail: str) -> str:
    return f"{name:<23}{status:<14}{' '.join(detail.split())}".rstrip()
