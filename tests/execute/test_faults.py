import subprocess
import sys

import pytest

from support.hosts import can_make_hosts
from support.project import TESTS

KINDS = ("node", "move", "damage", "memory")


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_faults_lose_nothing():
    if not can_make_hosts():
        pytest.skip("needs root and iproute2")
    # A busy virtual machine may take long to hand out the memory that a trial is to fill.
    options = [f"--faults={len(KINDS)}", f"--kinds={','.join(KINDS)}", "--stall=200"]
    command = [sys.executable, TESTS.parent / "benchmarks/faults.py", *options]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count(" 1 times") == len(KINDS)
