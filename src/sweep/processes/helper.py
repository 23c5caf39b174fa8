"""Starts a function in a new interpreter that shares nothing with its parent but a socket.

`multiprocessing` would import the parent's `__main__` again, which is the user's script.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

_BOOT = """
import os, pickle, sys
from multiprocessing.connection import Connection
descriptor, *given = sys.argv[1:]
del sys.argv[1:]
os.set_inheritable(int(descriptor), False)
parent = Connection(int(descriptor))
def receive():
    return pickle.loads(bytes.fromhex(given.pop(0))) if given else parent.recv()
sys.path[:] = receive()
receive()(parent)
"""
_COMMAND = (sys.executable, "-P", "-c", _BOOT)


def start_helper(
    serve: Callable[[Connection], None], **popen: Any
) -> tuple[subprocess.Popen[bytes], Connection]:
    # A terminal's Ctrl-C is for the driver alone.
    popen = {"stdin": subprocess.DEVNULL, "start_new_session": True} | popen
    ours, theirs = Pipe()
    with theirs:
        descriptor = theirs.fileno()
        process = subprocess.Popen([*_COMMAND, str(descriptor)], pass_fds=[descriptor], **popen)
    ours.send(sys.path)
    ours.send(serve)
    return process, ours


def start_afresh(serve: Callable[[Connection], None], parent: Connection) -> NoReturn:
    """Replace this helper with a new interpreter, which has the same process id and socket."""
    descriptor = parent.fileno()
    given = [pickle.dumps(value).hex() for value in (sys.path, serve)]
    os.set_inheritable(descriptor, True)
    os.closerange(3, descriptor)  # a device that stayed open would keep what it holds for us
    os.closerange(descriptor + 1, min(os.sysconf("SC_OPEN_MAX"), 2**16))
    os.execv(sys.executable, [*_COMMAND, str(descriptor), *given])
