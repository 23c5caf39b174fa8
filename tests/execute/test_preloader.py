"""The process that imports for a machine's fork servers."""

import os
from contextlib import closing
from multiprocessing.connection import Connection

import psutil
import pytest

from support.project import is_gone
from support.tasks import wait_for
from sweep.driver.task_host import TaskHost
from sweep.execute.preloader import Preloader, fork_helper
from sweep.processes.tree import ProcessTree, members

pytestmark = pytest.mark.slow
GATED = """
import pathlib
from support.tasks import wait_for
wait_for(pathlib.Path(__file__).with_name("gate").exists)
"""


def started(tmp_path, monkeypatch, tree, source):
    (tmp_path / "heavy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with TaskHost(preloader=Preloader(str(tmp_path / "s"), tree.mark, ("heavy",))):
        wait_for((tmp_path / "s").exists)


def test_a_request_waits_for_the_imports_and_its_fork_ends_with_the_tree(tmp_path, monkeypatch):
    with closing(ProcessTree()) as tree:
        started(tmp_path, monkeypatch, tree, GATED)
        link = fork_helper(str(tmp_path / "s"), Connection.recv, os.environ)
        assert not link.poll()
        (tmp_path / "gate").touch()
        fork = psutil.Process(link.recv())
        assert fork.pid in members(tree.mark)
    assert is_gone(fork)


def test_it_serves_nobody_if_an_import_has_started_cuda(tmp_path, monkeypatch):
    source = GATED + "from support import fake_cuda\nfake_cuda.start()"
    with closing(ProcessTree()) as tree:
        started(tmp_path, monkeypatch, tree, source)
        link = fork_helper(str(tmp_path / "s"), Connection.recv, os.environ)
        (tmp_path / "gate").touch()
        with pytest.raises((EOFError, ConnectionError)):
            link.recv()


def test_it_does_not_outlive_a_sweep_that_ends_during_the_imports(tmp_path, monkeypatch):
    source = (
        GATED
        + """
import os
note = pathlib.Path(__file__).with_name("fork")
os.register_at_fork(after_in_child=lambda: note.write_text(str(os.getpid())))
"""
    )
    with closing(ProcessTree()) as tree:
        started(tmp_path, monkeypatch, tree, source)
        (tmp_path / "s").unlink()
    (tmp_path / "gate").touch()
    wait_for(lambda: (tmp_path / "fork").exists() and (tmp_path / "fork").read_text())
    pid = int((tmp_path / "fork").read_text())
    wait_for(lambda: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)))
