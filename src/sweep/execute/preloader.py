"""Imports the heavy libraries once, while Ray starts, and forks this machine's fork servers."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection
from typing import NoReturn

from sweep.processes import cuda
from sweep.processes.tree import join_tree
from sweep.trial import environment

_OF_EVERY_SERVER = ("sweep.execute.fork_server", "sweep.config.hydra_private")


@dataclass(frozen=True)
class Preloader:
    address: str  # of its socket, in a folder that only this user can enter
    mark: int  # of the process tree with which it ends
    libraries: tuple[str, ...]

    def start(self, inherited: Connection) -> None:
        """Import the libraries here, and leave a fork that serves. Requests queue until then."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            environment.keep_cuda_forkable()
            environment.import_libraries((*self.libraries, *_OF_EVERY_SERVER))
            if not cuda.has_started() and os.fork() == 0:
                inherited.close()
                self._serve(listener)

    def _serve(self, listener: socket.socket) -> NoReturn:
        try:
            os.setsid()
            join_tree(self.mark)
            os.stat(self.address)  # or the sweep has ended during the imports, and its tree too
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in range(3):
                os.dup2(nowhere, descriptor)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's warning is for the driver
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for its forks
            while True:
                with Connection(listener.accept()[0].detach()) as parent:
                    if os.fork() == 0:
                        listener.close()
                        _become_helper(parent)
                        break
        finally:
            os._exit(0)


def fork_helper(
    address: str, serve: Callable[[Connection], None], variables: Mapping[str, str]
) -> Connection:
    """Do as `start_helper`, with a fork of the preloader. The helper first sends its process id.

    Raises OSError if no preloader is there. If it gives up, the connection closes.
    """
    connection = Client(address)
    connection.send((sys.path, dict(variables), serve))
    return connection


def _become_helper(parent: Connection) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.path[:], variables, serve = parent.recv()
    os.environ.clear()
    os.environ.update(variables)
    os.chdir("/")
    parent.send(os.getpid())
    serve(parent)
