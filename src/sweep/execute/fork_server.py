"""Runs each rank in a fresh fork of a process that has the heavy libraries imported."""

import os
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

import psutil

from sweep.config.secrets.mask import mask_of
from sweep.execute.preloader import fork_helper
from sweep.execute.private_train import answer_train_calls
from sweep.execute.rank import run_rank
from sweep.processes import cuda
from sweep.processes.helper import start_afresh, start_helper
from sweep.processes.private import clear_exit_handlers, run_exit_handlers
from sweep.processes.program import become_trial
from sweep.processes.tree import ProcessTree, end_tree, join_tree
from sweep.trial import environment, failure
from sweep.trial.link import LinkAddress
from sweep.trial.log import LogPipe
from sweep.trial.messages import Assignment, Outcome, RankLocation
from sweep.trial.workspace import Workspace
from sweep.workdir.syscalls import Listener

EXIT_GRACE = 10  # seconds for the task's `atexit` handlers
_UNIX = socket.AF_UNIX, socket.SOCK_STREAM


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
        tree: ProcessTree | None = None,
        preloader: str | None = None,
        visible: list[str] | None = None,
    ) -> None:
        """Start it, as a fork of the `preloader` if there is one. It sees the `visible` GPUs."""
        self._location, self._cpus, self._tree = location, cpus, tree or ProcessTree()
        self._variables = os.environ | {cuda.CUDA_DEVICES: ",".join(visible or location.gpus)}
        self.mark = self._tree.mark
        self._exited, self._serving = threading.Event(), threading.Lock()
        self._process: psutil.Process | None = None  # a fork is unknown until it speaks
        self._start(libraries, preloader)

    def _start(self, libraries: tuple[str, ...], preloader: str | None = None) -> None:
        serve = partial(_serve, self.mark, self._cpus, None)
        if "torch" in libraries:  # or the first trial would import it, and then the server again
            libraries += (environment.TORCH_COMPILER,)
        if preloader:
            with suppress(OSError):
                self._server = fork_helper(preloader, serve, self._variables)
                return self._server.send(_Preload(libraries))
        self._child, self._server = start_helper(serve, env=self._variables, cwd="/")
        self._process = psutil.Process(self._child.pid)
        self._server.send(_Preload(libraries))

    def launch(
        self,
        assignment: Assignment,
        link_address: LinkAddress,
        code_dir: str | None,
        on_exit: Callable[[Outcome], None],
    ) -> None:
        self._exited = exited = threading.Event()

        def watch() -> None:
            try:
                with self._serving:
                    server = self._live_server(assignment.libraries)
                    server.send(_Preload(assignment.libraries))
                    server.send((assignment, self._location, link_address, code_dir))
                    outcome = failure.from_status(server.recv())
            except (EOFError, OSError):
                outcome = Outcome("lost", "The worker's fork server was killed")
            exited.set()
            on_exit(outcome)

        threading.Thread(target=watch, daemon=True).start()

    def _live_server(self, libraries: tuple[str, ...]) -> Connection:
        with suppress(EOFError, OSError, psutil.Error):
            self._process = self._process or psutil.Process(self._server.recv())
        if not self._process or self._server.poll():  # an idle one has nothing to say but its end
            self._kill()
            self._start(libraries)
        return self._server

    def post_mortem(self, rank: int) -> Outcome | None:
        return None  # the exit status is on its way

    def finish(self, orderly: bool) -> None:
        if orderly:
            self._exited.wait(EXIT_GRACE)
        end_tree(self.mark)
        if not self._exited.wait(2):  # it has not forked yet, and must not do so later
            self._kill()
            end_tree(self.mark)

    def close(self) -> None:
        self._kill()
        self._tree.close()

    def _kill(self) -> None:
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()
                self._process.wait(2)
            else:  # it is yet to be forked, and ends when it finds nobody here
                with suppress(OSError), socket.fromfd(self._server.fileno(), *_UNIX) as link:
                    link.shutdown(socket.SHUT_RDWR)


def _serve(mark: int, cpus: float, safe: tuple[str, ...] | None, supervisor: Connection) -> None:
    """Fork a trial for each request. Given `safe`, import those libraries and no others."""
    environment.clean_variables(cpus)
    environment.import_libraries(("sweep.config.hydra_private", *(safe or ())))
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
            assignment, location, *arguments = request
            server, listener, log = os.getpid(), Listener(), LogPipe()
            if (pid := os.fork()) == 0:
                supervisor.close()
                join_tree(mark)
                if os.getppid() != server:
                    os._exit(1)
                _be_the_trial(listener, log, assignment, location, *arguments)
            workspace = Workspace(assignment)
            mask = mask_of(assignment.job, os.environ | assignment.variables)
            with log.copying(workspace.log(location.rank), mask):
                status = listener.wait(pid, workspace.guard)
            supervisor.send(status)


def _be_the_trial(
    listener: Listener,
    log: LogPipe,
    assignment: Assignment,
    location: RankLocation,
    link_address: LinkAddress,
    code_dir: str | None,
) -> NoReturn:
    exit_now, status = os._exit, 1
    try:
        os.setsid()
        become_trial()
        clear_exit_handlers()  # the libraries' handlers belong to the server
        run_rank(
            log, assignment, location, link_address, code_dir, answer_train_calls, listener.join
        )
        run_exit_handlers()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        exit_now(status)
