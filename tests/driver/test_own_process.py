"""The caller of `sweep.run` outlives its driver."""

import subprocess
import sys

import pytest

from support.project import finish

CALLER = """
import contextlib, io, os, signal, socket, sys
from sweep.driver.head_watch import exiting_without_head
from sweep.driver.own_process import in_own_process
from sweep.driver.signals import Signals
from sweep.processes.tree import Lease

def loses_its_head():
    head = socket.create_server(("127.0.0.1", 0))
    with exiting_without_head(Lease(*head.getsockname(), 0), contextlib.ExitStack(), Signals()):
        head.shutdown(socket.SHUT_RDWR)
        raise RuntimeError("RPC error")

def speaks():
    print("said")
    return 0

for drive in (loses_its_head, lambda: os.kill(os.getpid(), 9), lambda: {}["key"], speaks):
    with contextlib.redirect_stdout(io.StringIO()) as said:
        try:
            print(in_own_process(drive))
        except Exception as error:
            print(type(error).__name__, str(error)[:26])
    print(*said.getvalue().split())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the driver a fork")
def test_whatever_ends_the_driver_reaches_the_caller():
    run = subprocess.run([sys.executable, "-c", CALLER], capture_output=True, text=True)
    assert run.stdout.splitlines() == [
        "SweepError The head of the Ray cluste",
        "SweepError The sweep's driver was kil",
        "KeyError 'key'",
        "said 0",
    ], run.stderr


PROGRAM = """
import os, pathlib, sweep, psutil, signal

def fit(cfg):
    sweep.report({"loss": cfg.x})
    if not (struck := pathlib.Path(cfg.home, "struck")).exists():
        struck.touch()
        family = psutil.Process(cfg.caller).children(recursive=True)
        next(each for each in family if each.name() == "gcs_server").kill()
        signal.pause()

for _ in range(2):
    try:
        config = {"x": 0, "home": os.getcwd(), "caller": os.getpid()}
        options = {"dir": "out", "metric": "loss", "searcher": "grid"}
        result = sweep.run(fit, {"x": [1, 2]}, config=config, concurrency=1, **options)
        print("ENDED", result.state)
    except sweep.SweepError as error:
        print("RAISED", error)
"""


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_the_heads_death_raises_in_the_caller_which_can_go_on(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "program.py"], cwd=tmp_path, **pipes) as caller:
        try:
            output = finish(caller)
        finally:
            caller.kill()
    assert "RAISED The head of the Ray cluster" in output and "ENDED finished" in output
