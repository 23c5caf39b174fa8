import re

import pytest

from support.project import Project
from sweep.record.folder import Folder
from sweep.record.journal import load_state


@pytest.mark.slow
def test_replay_repeats_a_trial_here_and_the_leaders_with_new_seeds(tmp_path, without_ray):
    points = [{"x": 0.1}, {"x": 0.9}]
    project = Project(
        tmp_path,
        pruner={"name": "asha", "grace": 1},
        acts={f"{trial}:1": "noise" for trial in range(4)},
        sweep={"trials": 2, "first_points": points, "concurrency": 1},
    )
    project.run_here()
    before = project.status()
    for trial, named in zip(before["trials"], ((), (1,)), strict=True):
        assert f"Score: {trial['score']} " in project.command("replay", project.dir, *named)
    assert before["trials"][1]["status"] == "pruned"
    assert "step 5:" in project.command("replay", project.dir, 1, "steps=5")
    assert "0 to 1" in project.here("replay", project.dir, 7, status=2)

    output = project.here("replay", project.dir, "--seeds", 2, "--top", 2)
    assert f"in which 0 is trial {project.status()['best']['number']}, 1 is trial " in output
    again = load_state(Folder(project.dir / "replays/seeds-1")).trials
    again.sort(key=lambda trial: trial.point)
    new = [100_003, 100_004]
    assert [(t.params["x"], t.seed) for t in again] == [(x, s) for x in (0.1, 0.9) for s in new]
    assert {t.status for t in again} == {"completed"}
    mean = re.search(r"^ +1 +\S+ +(\S+) +\S+ +2 +x=0.9$", output, re.MULTILINE)[1]
    assert float(mean) == pytest.approx((again[2].score + again[3].score) / 2, rel=1e-4)
    assert project.status() == before


@pytest.mark.slow
def test_new_seeds_run_every_fold(tmp_path, without_ray):
    options = {"trials": 1, "repeats": 2, "repeat_key": "fold"}
    project = Project(tmp_path, task="train.fit", fold=0, sweep=options)
    (tmp_path / "train.py").write_text("def fit(cfg):\n    return [0.25, 0.75][cfg.fold]")
    project.run_here()
    assert "identical" in project.here("replay", project.dir, "--seeds", 2, status=2)
    output = project.here("replay", project.dir, "--seeds", 2, "sweep.equal_repeats=true")
    assert re.search(r"^ +0 +0.5 +0.5 +0 +2 +x=", output, re.MULTILINE), output
