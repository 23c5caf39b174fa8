"""A fork server whose preloads start CUDA."""

import json
from contextlib import closing

import pytest

from support.project import Project
from support.without_ray import ForkServers, ray_replaced
from sweep.execute.fork_server import ForkServer
from sweep.trial.messages import RankLocation

TASK = """
import json, os, sys
from sweep.processes import cuda

def fit(cfg):
    held = [name for name in ("harmless", "greedy", "later") if name in sys.modules]
    with open(cfg.side_log, "a") as log:
        print(json.dumps([held, cuda.has_started(), os.getppid()]), file=log)
    return 0.5
"""


@pytest.mark.slow
def test_it_serves_with_the_libraries_that_came_before(tmp_path, monkeypatch):
    (tmp_path / "harmless.py").touch()
    (tmp_path / "later.py").touch()
    (tmp_path / "greedy.py").write_text("from support import fake_cuda\nfake_cuda.start()")
    (tmp_path / "preloaded.py").write_text(TASK)
    monkeypatch.syspath_prepend(tmp_path)
    project = Project(tmp_path, task="preloaded.fit", sweep={"trials": 2, "concurrency": 1})
    with closing(ForkServers()) as pool, ray_replaced(pool):
        server = ForkServer(RankLocation("here", []), 1, ("harmless", "greedy", "later"))
        monkeypatch.setattr(pool, "take", lambda _: server)
        with closing(server):
            project.run_here()
    first, second = map(json.loads, project.log.read_text().splitlines())
    assert first == second == [["harmless"], False, server._process.pid]
