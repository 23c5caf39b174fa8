import subprocess
import sys

import pytest

from support.project import TESTS


@pytest.mark.ray
@pytest.mark.cluster
def test_each_kind_of_kill_in_each_mode_loses_nothing():
    script = TESTS.parent / "benchmarks/faults.py"
    run = subprocess.run([sys.executable, script, "--faults=6"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("killed 1 times") == 6
