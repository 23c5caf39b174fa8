"""Starts a function in a new interpreter that shares nothing with its parent but a socket.

`multiprocessing` would import the parent's `__main__` again, which is the user's script.
"""

import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

_BOOT = """
import os, sys
from multiprocessing.connection import Connection
os.set_inheritable(int(sys.argv[1]), False)
parent = Connection(int(sys.argv.pop()))
sys.path[:] = parent.recv()
parent.recv()(parent)
"""


def start_helper(
    serve: Callable[[Connection], None], **popen: Any
) -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # a terminal's Ctrl-C is for the driver alone
            **popen,
        )
    ours.send(sys.path)
    ours.send(serve)
    return process, ours
