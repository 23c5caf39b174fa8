"""Runs whole sweeps with real trial processes, and a plain loop in the place of Ray and Tune.

The `without_ray` fixture does so in the test's process. For a process of its own:

    python without_ray.py -m sweep ...      python without_ray.py script.py ...
"""

import os
import runpy
import sys
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from sweep.driver import connecting, run
from sweep.driver.library_guess import Guess
from sweep.execute.attempt import Attempt
from sweep.execute.fork_server import ForkServer
from sweep.placement.model import Node
from sweep.trial import messages as m

NODE = Node("here", "here", cpus=2, gpus=0)


class FakeCluster:
    """Nodes that a test adds and takes away. Those whose id is in `busy` have no CPU free."""

    logical_gpus = guesses_nodes = own = False

    def __init__(self, nodes, embedded=False):
        self.present, self.busy, self.embedded = list(nodes), set(), embedded
        self.silent = set()  # those that are cut off, though Ray does not know it yet

    def nodes(self):
        return list(self.present)

    def free(self):
        idle = (node for node in self.present if node.live and node.id not in self.busy)
        return {node.id: {"CPU": node.cpus, "GPU": node.gpus} for node in idle}

    def end_tree(self, node, mark):
        return lambda: node not in self.silent and any(n.id == node for n in self.present)


class ForkServers:
    """Keeps idle fork servers, so that the heavy libraries are imported once."""

    def __init__(self):
        self._all, self.idle = [], []

    def take(self, location):
        if not self.idle:
            self._all.append(ForkServer(location, cpus=1, libraries=()))
            self.idle.append(self._all[-1])
        # The first one, which is the most likely to be warm.
        self.idle.remove(server := min(self.idle, key=self._all.index))
        server._location = location
        return server

    def close(self):
        for server in self._all:
            server.close()


class ForkedRanks:
    """Launches one attempt, with a fork server for each rank."""

    host = "127.0.0.1"

    def __init__(self, pool):
        self._pool, self._servers, self._exits = pool, [], []

    def launch(self, assignment, link_address, code_dir, on_exit):
        workers = assignment.workers
        for rank in range(workers):
            server = self._pool.take(m.RankLocation(NODE.id, [], rank, rank, workers))
            self._servers.append(server)
            self._exits.append(Future())
            server.launch(assignment, link_address, code_dir, self._exits[rank].set_result)
        self.mark = self._servers[0].mark

    def post_mortem(self, rank):
        return self._exits[rank].result()

    def finish(self, orderly):
        while self._servers:
            (server := self._servers.pop()).finish(orderly)
            self._pool.idle.append(server)


def serve(dispatcher, on_turn, pool):
    """What `run_tuner` does, where every request is granted at once."""
    attempts = {}
    try:
        for turn in count():
            on_turn()
            dispatcher.tick()
            if dispatcher.over:
                return
            if dispatcher.request(str(turn)):
                attempts[str(turn)] = None
            for name, attempt in list(attempts.items()):
                orders = dispatcher.hear(name, attempt.poll(0.02) if attempt else [])
                if orders is None:
                    del attempts[name]
                for order in orders or ():
                    if isinstance(order, m.Assignment):
                        attempts[name] = Attempt(order, ForkedRanks(pool), call_here)
                    else:
                        attempt.tell(order)
    finally:
        for attempt in filter(None, attempts.values()):
            attempt.release()


def call_here(node, function, *arguments):
    return function(*arguments)


@contextmanager
def ray_replaced(pool):
    tuner = SimpleNamespace(run_tuner=partial(serve, pool=pool))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")  # or a task could start an unguarded Ray
        cluster = partial(FakeCluster, [NODE], embedded=True)
        patch.setattr(connecting, "connected", lambda *_: nullcontext(cluster()))
        patch.setattr(run, "guess_libraries", lambda job: Guess())  # the pool's servers have them
        patch.setattr(run, "_preloader", lambda *_: None)
        patch.setitem(sys.modules, "sweep.execute.tuner", tuner)
        yield


if __name__ == "__main__":
    del sys.argv[0]
    with closing(ForkServers()) as servers, ray_replaced(servers):
        if sys.argv[0] == "-m":
            del sys.argv[0]
            sys.path[0] = os.getcwd()
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
            runpy.run_path(sys.argv[0], run_name="__main__")
