"""A program that calls a sweep on each rank of a launcher. Real processes, but no Ray."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support.project import WITHOUT_RAY, finish

pytestmark = pytest.mark.slow

API = """
import json, os, signal, sys
import sweep

def good(cfg):
    return cfg.x

def bad(cfg):
    raise ValueError("no data")

def interrupted(cfg):
    os.kill(cfg.driver, 2)
    signal.pause()

def fatal(cfg):
    os.kill(cfg.driver, 9)

for turn, (task, address) in enumerate(json.loads(sys.argv[1])):
    try:
        result = sweep.run(
            globals().get(task, task),
            {"x": "interval(0, 1)"},
            config={"x": 0, "driver": os.getpid()},
            dir=f"sweeps/{turn}-{os.environ['RANK']}",  # as a default differs by rank
            trials=1,
            searcher="random",
            cluster={"address": address},
        )
        said = [result.dir, result.state, [trial.score for trial in result.trials]]
    except (sweep.SweepError, KeyboardInterrupt) as error:
        said = [type(error).__name__, str(error)]
    print("SAID", json.dumps(said), flush=True)
"""

HYDRA = """
import json
import hydra
from sweep.cli import sweeper

def multirun(*arguments, original=sweeper.multirun):
    [batch] = batches = original(*arguments)
    print("SAID", json.dumps([[job.working_dir, job.return_value] for job in batch]), flush=True)
    return batches

sweeper.multirun = multirun

@hydra.main(version_base="1.3")
def main(cfg):
    return cfg.x

if __name__ == "__main__":
    main()
"""


def launch(folder, program, *arguments, killed=False):
    """Give what each rank said."""
    (folder / "program.py").write_text(program)
    shared = {"TORCHELASTIC_RUN_ID": "run", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    with ExitStack() as stack:
        processes = []
        for rank in (0, 1):
            process = subprocess.Popen(
                [sys.executable, WITHOUT_RAY, "program.py", *arguments],
                cwd=folder,
                env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [finish(p, -9 if killed and p is processes[0] else 0) for p in processes]
    return [
        [json.loads(line[5:]) for line in output.splitlines() if line.startswith("SAID ")]
        for output in outputs
    ]


def test_every_rank_gets_the_same_result_or_error_from_each_call(tmp_path):
    calls = [["good", None], ["bad", None], ["no.such", None], ["good", "auto"]]
    calls += [["interrupted", None], ["fatal", None]]
    first, (*second, last) = launch(tmp_path, API, json.dumps(calls), killed=True)
    assert first == second
    good, bad, missing, joined, interrupted = first
    assert good[:2] == [str(tmp_path / "sweeps/0-0"), "finished"]
    assert joined[:2] == [str(tmp_path / "sweeps/3-0"), "finished"]
    assert (bad[0], missing[0], last[0]) == ("SweepError", "UsageError", "SweepError")
    assert interrupted[0] == "KeyboardInterrupt"
    assert "no data" in bad[1]
    assert "sweep resume" in last[1]
    assert sorted(os.listdir(tmp_path / "sweeps")) == ["0-0", "1-0", "3-0", "4-0", "5-0"]


def test_hydras_multirun_gives_every_rank_the_one_sweeps_trials(tmp_path):
    arguments = ["-m", "hydra/sweeper=sweep", "+x=1,2", "hydra.sweep.dir=sweeps/${oc.env:RANK}"]
    [first], [second] = launch(tmp_path, HYDRA, *arguments)
    assert first == second
    assert sorted(value for _, value in first) == [1, 2]
    assert os.listdir(tmp_path / "sweeps") == ["0"]
