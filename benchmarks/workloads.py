"""What the benchmarks on a real Ray share: a side log, a quiet sweep, and stock Tune's cluster."""

import io
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def note(log: str, event: str, **facts: Any) -> None:
    with open(log, "a") as file:
        file.write(json.dumps({"event": event, "time": time.time(), "pid": os.getpid(), **facts}))
        file.write("\n")


def notes(log: str | Path, event: str) -> list[dict[str, Any]]:
    lines = map(json.loads, Path(log).read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def run_sweep(folder: Path, **config: Any) -> str:
    """Run a sweep on the embedded Ray, and give the path of its side log."""
    from sweep.config.compose.build import job_from_dict
    from sweep.driver.run import run_job

    home = Path(tempfile.mkdtemp(dir=folder))
    job = job_from_dict({"log": str(home / "side.jsonl"), **config}, HERE)
    with redirect_stdout(io.StringIO()):
        run_job(job.with_dir(home / "sweep"))
    return str(home / "side.jsonl")


@contextmanager
def stock_tune(folder: Path, cpus: int, gpus: int = 0) -> Iterator[tuple[str, Any]]:
    """The same embedded Ray for a stock Tuner. Gives a side log's path and a RunConfig."""
    from ray import tune

    from sweep.cluster.connection import connect
    from sweep.cluster.embedded import environment
    from sweep.config.compose.build import job_from_dict

    home = Path(tempfile.mkdtemp(dir=folder))
    job = job_from_dict({"cluster": {"cpus": cpus, "gpus": gpus}}, HERE)
    with (
        environment({"PYTHONPATH": str(HERE)}),
        connect(job.settings, home),
        redirect_stdout(io.StringIO()),
    ):
        yield str(home / "side.jsonl"), tune.RunConfig(storage_path=str(home), verbose=0)
