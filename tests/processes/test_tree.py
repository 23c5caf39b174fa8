import resource
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from support.project import is_gone
from support.tasks import wait_for
from sweep.processes import tree

OWNER = """
import os, signal, sys
from sweep.processes.tree import Lease, ProcessTree
with ProcessTree(lease={lease}).marking():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print(os.getpid(), flush=True)
            os.execvp("sleep", ["sleep", "600"])
        os._exit(0)
sys.stdin.read()
"""
WAIT = "import sys; sys.stdin.read()"


def start(code, capped=()):
    def cap():
        for limit in capped:
            resource.setrlimit(limit, (2**34, 2**34))

    return subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, preexec_fn=cap)


@pytest.mark.parametrize(
    "capped", [(), (tree.RLIMIT_LOCKS,), (tree.RLIMIT_LOCKS, resource.RLIMIT_RSS)]
)
def test_a_tree_ends_with_its_killed_owner_and_takes_no_stranger(capped):
    with start(WAIT, capped) as stranger, start(OWNER.format(lease=None), capped) as owner:
        daemon = psutil.Process(int(owner.stdout.readline()))
        wait_for(lambda: daemon.name() == "sleep")
        owner.kill()
        wait_for(lambda: is_gone(daemon))
        assert stranger.poll() is None


def test_a_limit_that_the_kernel_refuses_to_set_is_passed_over(monkeypatch):
    setrlimit = resource.setrlimit

    def as_gvisor(limit, values):
        if limit == tree.RLIMIT_LOCKS:
            raise ValueError("not allowed to raise maximum limit")
        setrlimit(limit, values)

    monkeypatch.setattr(resource, "setrlimit", as_gvisor)
    assert tree._limits.__wrapped__() == (resource.RLIMIT_RSS,)


def test_a_tree_and_its_owner_end_with_a_raylet_that_nobody_has_waited_for():
    with socket.create_server(("127.0.0.1", 0)) as head, start(WAIT) as raylet:
        lease = tree.Lease(*head.getsockname(), raylet.pid)
        with start(OWNER.format(lease=lease)) as owner:
            daemon = psutil.Process(int(owner.stdout.readline()))
            raylet.kill()
            wait_for(lambda: is_gone(daemon))
            assert owner.wait() == -9


def test_a_head_is_silent_only_once_it_refuses(monkeypatch):
    monkeypatch.setattr(tree, "LEASE", 0)
    silent = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as head:
        stop = tree.watch_head(tree.Lease(*head.getsockname(), 0), silent.set)
        for _ in range(2):
            head.accept()[0].close()
        assert not silent.is_set()
    assert silent.wait(60)
    stop()
