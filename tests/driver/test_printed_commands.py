"""Each `resume` command that a sweep prints is run as printed, and gets the sweep further."""

import errno
import re
import shlex
import shutil

import pytest

from support.project import Project
from sweep.record.folder import Folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
TASK = """
import os, signal, threading, sweep

def fit(cfg):
    trial, mended = sweep.current_trial(), os.path.exists(cfg.side_log + ".mended")
    for step in (1, 2, 3):
        if not mended and eval(cfg.when, locals() | {"x": cfg.x, "n": trial.number}):
            exec(cfg.do)
        sweep.report({cfg.name: cfg.x + 1 / step})
"""
FAIL, HANG = "raise ValueError('a fault')", "threading.Event().wait()"


def make(root, **config):
    root = root / "it's here"
    root.mkdir()
    (root / "printed.py").write_text(TASK)
    plain = {"when": "False", "do": FAIL, "name": "val/loss", "searcher": "grid"}
    return Project(root, task="printed.fit", **plain | {"space": {"x": [0, 1, 2]}} | config)


def printed(output):
    found = (shlex.split(line, comments=True) for line in re.findall("sweep (resume .*)", output))
    return [list(words) for words in dict.fromkeys(map(tuple, found))]


def progress(project):
    status = project.status()
    return sum(len(trial["reports"]) for trial in status["trials"]), bool(status["best"])


def follow(project, output, count):
    """Mend the fault, and run each command on the sweep as it was left."""
    commands, before, kept = printed(output), progress(project), project.dir.with_name(".kept")
    assert len(commands) == count, output
    project.log.with_suffix(".jsonl.mended").touch()
    shutil.copytree(project.dir, kept)
    for words in commands:
        shutil.rmtree(project.dir)
        shutil.copytree(kept, project.dir)
        project.here(*(word.replace("KEY=interval(LOW,HIGH)", "x=5,6") for word in words))
        assert progress(project) > before and project.status()["best"], words


CASES = {
    "a leader fails": ({"when": "x == 0 and step == 3"}, 0, 1),
    "a leader hangs": (
        {"when": "x == 0 and step == 3", "do": HANG, "sweep": {"trial_timeout": 3}},
        0,
        1,
    ),
    "the first trials fail": ({"when": "True", "space": {"x": list(range(9))}}, 1, 1),
    "all trials fail": ({"when": "True", "space": {"x": [0, 1]}}, 1, 1),
    "the environment breaks": (
        {
            "when": "n > 0 or trial.dir.name == 'probe'",
            "space": {"x": list(range(6))},
            "sweep": {"concurrency": 1},
        },
        1,
        1,
    ),
    "no trial is feasible": (
        {"space": {"x": [3, 2, 0]}, "sweep": {"trials": 2, "constraints": ["val/loss < 1"]}},
        1,
        1,
    ),
    "a direction is asked for": ({"name": "zork", "sweep": {"metric": "zork"}}, 2, 2),
    "the time is used up": (
        {"when": "n == 1", "do": HANG, "sweep": {"max_time": 4, "concurrency": 1}},
        0,
        1,
    ),
    "the patience is used up": (
        {"space": {"x": list(range(9))}, "sweep": {"patience": 2, "concurrency": 1}},
        0,
        1,
    ),
    "the search is still gaining": (
        {"space": {"x": list(range(40, 0, -1))}, "sweep": {"trials": 20, "concurrency": 1}},
        0,
        1,
    ),
    "the winner is at a bound": (
        {"searcher": "random", "space": {"x": "interval(1, 2)"}, "sweep": {"trials": 12}},
        0,
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_after_a_run(tmp_path, case):
    config, status, count = CASES[case]
    project = make(tmp_path, **config)
    follow(project, project.run_here(status=status), count)


def test_after_a_full_disk(tmp_path, monkeypatch):
    def no_room(self, *_):
        with self.explained("write", "code"):
            raise OSError(errno.ENOSPC, "No space left on device")

    project = make(tmp_path, sweep={"trials": 1})
    project.run_here()
    with monkeypatch.context() as patch:
        patch.setattr(
            "sweep.engine.dispatch.Dispatcher.__init__", lambda *_: no_room(Folder(project.dir))
        )
        output = project.here("resume", project.dir, "sweep.trials=2", status=1)
    follow(project, output, 1)


def test_after_a_wider_space_without_trials(tmp_path):
    project = make(tmp_path, searcher="random", sweep={"trials": 2})
    project.run_here()
    follow(project, project.here("resume", project.dir, "x=3,4"), 1)


def test_after_a_stop(tmp_path):
    stop = "os.system(f'{os.sys.executable} -m sweep stop \"{trial.dir.parents[1]}\"'); " + HANG
    project = make(tmp_path, when="n == 1", do=stop, sweep={"concurrency": 1})
    output = project.run_here()
    follow(project, output + project.run_here("name=other", status=2), 1)


def test_after_a_changed_config(tmp_path):
    project = make(tmp_path, sweep={"trials": 6})
    project.run_here()
    follow(project, project.run_here("x=7,8", status=2), 1)


def test_after_a_point_outside_the_space(tmp_path):
    project = make(tmp_path)
    project.run_here()
    follow(project, project.here("add", project.dir, "x=5", status=2), 1)
