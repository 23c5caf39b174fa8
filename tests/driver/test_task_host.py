"""The task's import and its hooks, on a machine that has GPUs."""

import ctypes
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from support import fake_cuda
from support.project import TESTS, Project, is_gone, python_path
from support.tasks import wait_for
from sweep.config.compose.build import job_from_dict
from sweep.driver.task_host import TaskHost
from sweep.errors import SweepError, UsageError
from sweep.processes import cuda

MODULE = """
import os, sys, threading
import numpy
from omegaconf import OmegaConf
import sweep
from support import fake_cuda

fake_cuda.start(0)
OmegaConf.register_new_resolver("twice", lambda x: 2 * x)
sys.path.append("/extra")

def fit(cfg):
    return 1.0

def prepare(cfg, space):
    print("prepared", cfg.y, list(space.dimensions), "é" * 10**5)
    print("a doubt", file=sys.stderr)
    os.environ["PREPARED_BY"] = str(os.getpid())
    del os.environ["STALE"]

def refuse(cfg, space):
    raise sweep.UsageError("no data")

class Own(Exception): ...

def fail(cfg, space):
    raise Own("a bug")

def die(cfg, space):
    os._exit(3)

def hang(cfg, space):
    try:
        print(os.getpid())
        threading.Event().wait()
    finally:
        print("tidied")
"""
SCRIPT = """
import os, sys, threading
from sweep.config.compose.build import job_from_dict
from sweep.driver.task_host import TaskHost
from sweep.processes import cuda

cuda.is_present, driver = lambda: True, os.getpid()

def prepare(cfg, space):
    print("in the driver:", os.getpid() == driver)

try:
    with TaskHost() as host:
        job = job_from_dict({"task": "on_gpu.fit", "sweep": {"prepare": sys.argv[1]}})
        host.run_hook(job, "prepare")
except KeyboardInterrupt:
    print("interrupted")
"""
LOCK = threading.Lock()


@pytest.fixture(autouse=True)
def gpu_machine(tmp_path, monkeypatch):
    (tmp_path / "on_gpu.py").write_text(MODULE, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cuda, "is_present", lambda: True)
    monkeypatch.setattr(ctypes, "CDLL", fake_cuda.loader(started=False))
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("STALE", "1")
    monkeypatch.setenv("PREPARED_BY", "nobody")


def job(hook, task="on_gpu.fit"):
    config = {"task": task, "x": 2, "y": "${twice:4}", "space": {"x": "1,2"}}
    return job_from_dict(config | {"sweep": {"prepare": hook}})


def driver(hook):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, hook],
        env=os.environ | {"PYTHONPATH": python_path(TESTS)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_they_run_in_a_process_that_ends_and_leave_their_output_and_variables(capsys):
    with TaskHost() as host:
        assert host.import_task(job("on_gpu.prepare")) == ("numpy",)
        host.run_hook(job("on_gpu.prepare"), "prepare")
        assert capsys.readouterr() == (f"prepared 8 ['x'] {'é' * 10**5}\n", "a doubt\n")
    assert not psutil.pid_exists(int(os.environ["PREPARED_BY"]))
    assert "STALE" not in os.environ
    assert "/extra" in sys.path
    assert "on_gpu" not in sys.modules
    assert capsys.readouterr().err == ""


def test_errors_are_clear():
    with TaskHost() as host:
        with pytest.raises(UsageError, match=r"^no data$"):
            host.run_hook(job("on_gpu.refuse"), "prepare")
        with pytest.raises(SweepError, match=r"prepare failed:\n.*\n.*on_gpu.py[\s\S]*Own: a bug"):
            host.run_hook(job("on_gpu.fail"), "prepare")
        with pytest.raises(SweepError, match=r"prepare ended its process \(exit status 3\)"):
            host.run_hook(job("on_gpu.die"), "prepare")
    assert "on_gpu" not in sys.modules


def test_a_context_that_the_users_process_holds_gets_a_notice(monkeypatch, capsys):
    monkeypatch.setattr(ctypes, "CDLL", fake_cuda.loader(started=True, contexts=[0]))
    with TaskHost():
        pass
    assert "holds a CUDA context" in capsys.readouterr().err


def test_a_hook_that_cannot_be_sent_runs_here(monkeypatch):
    calls = []
    hook = lambda cfg, space, lock=LOCK: calls.append(cfg.x)  # noqa: E731
    monkeypatch.setattr(sys.modules["__main__"], "hook", hook, raising=False)
    with TaskHost() as host:
        host.run_hook(job("__main__.hook"), "prepare")
    assert calls == [2]


@pytest.mark.slow
def test_a_hook_may_lie_in_a_notebook():
    with driver("__main__.prepare") as process:
        assert process.communicate()[0] == "in the driver: False\n"


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_reaches_the_hook(send):
    with driver("on_gpu.hang") as process:
        process.stdout.readline()
        send(process.pid, signal.SIGINT)
        assert process.communicate()[0] == "tidied\ninterrupted\n"


@pytest.mark.slow
def test_a_hook_ends_with_a_driver_that_is_killed():
    with driver("on_gpu.hang") as process:
        helper = psutil.Process(int(process.stdout.readline()))
        process.kill()
        wait_for(lambda: is_gone(helper))


@pytest.mark.slow
def test_the_driver_of_a_whole_sweep_never_imports_the_task(tmp_path, without_ray):
    project = Project(tmp_path, task="on_gpu.fit", y=1, sweep={"prepare": "on_gpu.prepare"})
    assert "prepared 1" in project.run_here("sweep.trials=1")
    assert "on_gpu" not in sys.modules
