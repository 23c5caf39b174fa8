import subprocess
import sys

import psutil

from support.project import is_gone
from support.tasks import wait_for

OWNER = """
import os, signal, sys
from sweep.processes.tree import ProcessTree
with ProcessTree().marking():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print(os.getpid(), flush=True)
            signal.pause()
        os._exit(0)
sys.stdin.read()
"""


def test_a_tree_ends_with_its_killed_owner_and_takes_no_stranger():
    def start(code):
        return subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1)

    with start("import sys; sys.stdin.read()") as stranger, start(OWNER) as owner:
        daemon = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
        wait_for(lambda: is_gone(daemon))
        assert stranger.poll() is None
