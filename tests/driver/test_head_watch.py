import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, socket, sys, threading
from contextlib import ExitStack
from sweep.driver.head_watch import exiting_without_head
from sweep.driver.signals import Interrupted, Signals
from sweep.processes.tree import Lease

WAIT = "exec tail --pid=$PPID -f /dev/null >/dev/null 2>&1"
head = socket.create_server(("127.0.0.1", 0))
lease = Lease(*head.getsockname(), 0)
try:
    with Signals() as signals, ExitStack() as closers:
        closers.push(lambda kind, *_: print(kind.__name__, flush=True))
        with exiting_without_head(lease, closers, signals):
            signals.defer()
            if "stuck" in sys.argv:  # in C code, where Python handles no signal
                sent, send = os.pipe()
                os.set_inheritable(send, True)
                then = lambda: os.read(sent, 1) and head.shutdown(socket.SHUT_RDWR)
                threading.Thread(target=then).start()
                os.system(f"kill $PPID; echo >/dev/fd/{send}; {WAIT}")
            if "signal" in sys.argv:
                signal.raise_signal(signal.SIGTERM)
            if "death" in sys.argv:
                head.shutdown(socket.SHUT_RDWR)
            raise RuntimeError("RPC error: CANCELLED")
except Interrupted as interruption:
    sys.exit(interruption.exit_status)
"""


@pytest.mark.parametrize(
    ("events", "status", "recorded", "said"),
    [
        (["death"], 1, "SweepError", "The head of the Ray cluster"),
        (["signal"], 75, "Interrupted", ""),
        (["signal", "death"], 75, "Interrupted", ""),
        pytest.param(["stuck"], 75, "Interrupted", "", marks=pytest.mark.slow),
        ([], 1, "RuntimeError", "Traceback"),
    ],
)
def test_a_failed_call_is_put_down_to_the_head_or_a_signal(events, status, recorded, said):
    run = subprocess.run([sys.executable, "-c", PROGRAM, *events], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (status, recorded)
    assert run.stderr.startswith(said) if said else not run.stderr
