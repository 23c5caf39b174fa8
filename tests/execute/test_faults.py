import subprocess
import sys

import pytest

from support.hosts import can_make_hosts
from support.project import TESTS


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("mode", "kinds"),
    [
        ("single", ["worker", "node", "move", "damage", "memory", "freeze", "outage"]),
        ("torch_trainer", ["worker", "node", "driver"]),
    ],
)
def test_faults_lose_nothing(mode, kinds):
    if not can_make_hosts():
        pytest.skip("needs root and iproute2")
    options = [f"--faults={len(kinds)}", f"--modes={mode}", f"--kinds={','.join(kinds)}"]
    command = [sys.executable, TESTS.parent / "benchmarks/faults.py", *options]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count(" 1 times") == len(kinds)
