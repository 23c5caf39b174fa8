"""Runs each `single` trial in a fresh fork of a process that has the heavy libraries imported."""

import gc
import os
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

from sweep.execute.private_train import answer_train_calls
from sweep.processes import cuda
from sweep.processes.helper import start_afresh, start_helper
from sweep.processes.private import clear_exit_handlers, run_exit_handlers
from sweep.processes.program import become_trial
from sweep.processes.tree import Lease, ProcessTree, end_tree, join_tree
from sweep.trial import environment, failure
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment, Outcome, RankLocation
from sweep.trial.rank import run_rank

_EXIT_GRACE = 10  # seconds for the task's `atexit` handlers


@dataclass(frozen=True)
class _Preload:
    """Sent apart from a trial's request, which so outlasts a server that starts afresh."""

    libraries: tuple[str, ...]


class ForkServer:
    host = "127.0.0.1"

    def __init__(
        self,
        location: RankLocation,
        cpus: float,
        libraries: tuple[str, ...],
        lease: Lease | None = None,
    ) -> None:
        self._location, self._cpus = location, cpus
        self._tree = ProcessTree(lease=lease)
        self.mark = self._tree.mark
        self._exited = threading.Event()
        self._start(libraries)

    def _start(self, libraries: tuple[str, ...]) -> None:
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(self._location.gpus)}
        serve = partial(_serve, self.mark, self._cpus, None)
        self._process, self._server = start_helper(serve, env=os.environ | visible, cwd="/")
        if "torch" in libraries:  # or the first trial would import it, and then the server again
            libraries += (environment.TORCH_COMPILER,)
        self._server.send(_Preload(libraries))

    def launch(
        self,
        assignment: Assignment,
        link_address: LinkAddress,
        code_dir: str | None,
        on_exit: Callable[[Outcome], None],
    ) -> None:
        if self._process.poll() is not None:
            self._start(assignment.libraries)
        self._exited = exited = threading.Event()
        server = self._server

        def watch() -> None:
            try:
                server.send(_Preload(assignment.libraries))
                server.send((assignment, self._location, link_address, code_dir))
                outcome = failure.from_status(server.recv())
            except (EOFError, OSError):
                outcome = Outcome("lost", "The worker's fork server was killed")
            exited.set()
            on_exit(outcome)

        threading.Thread(target=watch, daemon=True).start()

    def post_mortem(self, node: str, rank: int, oom_kills: int) -> Outcome | None:
        return None  # the exit status is on its way

    def finish(self, orderly: bool) -> None:
        if orderly:
            self._exited.wait(_EXIT_GRACE)
        end_tree(self.mark)
        if not self._exited.wait(2):  # it has not forked yet, and must not do so later
            self._process.kill()
            self._process.wait()
            end_tree(self.mark)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._tree.close()


def _serve(mark: int, cpus: float, safe: tuple[str, ...] | None, supervisor: Connection) -> None:
    """Fork a trial for each request. Given `safe`, import those libraries and no others."""
    environment.clean_variables(cpus)
    environment.import_libraries(safe or ())
    imported: tuple[str, ...] = ()

    def preload(libraries: tuple[str, ...]) -> None:
        nonlocal imported
        for name in libraries if safe is None else ():
            if name not in imported:
                environment.import_libraries([name])
                if cuda.has_started():  # no fork could use the GPU now
                    start_afresh(partial(_serve, mark, cpus, imported), supervisor)
                imported += (name,)

    with suppress(EOFError, OSError):
        while True:
            request = supervisor.recv()
            if isinstance(request, _Preload):
                preload(request.libraries)
                continue
            assignment, *arguments = request
            gc.freeze()  # or each fork's first collection would copy the whole heap
            server = os.getpid()
            if (pid := os.fork()) == 0:
                supervisor.close()
                join_tree(mark)
                if os.getppid() != server:
                    os._exit(1)
                _be_the_trial(assignment, *arguments)
            supervisor.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _be_the_trial(
    assignment: Assignment, location: RankLocation, link_address: LinkAddress, code_dir: str | None
) -> NoReturn:
    exit_now, status = os._exit, 1
    try:
        os.setsid()
        become_trial()
        clear_exit_handlers()  # the libraries' handlers belong to the server
        run_rank(assignment, location, link_address, code_dir, answer_train_calls)
        run_exit_handlers()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        exit_now(status)
