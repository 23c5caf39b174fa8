"""Constraints, several objectives and repeats, through each way in and each way out."""

from pathlib import Path

import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

import sweep
from support.configs import python
from support.project import WITHOUT_RAY, Project

SCRIPT = """\
import hydra

@hydra.main(".", "config", "1.3")
def main(cfg):
    return cfg.width / 10 - cfg.waste, cfg.width + cfg.waste

main()
"""


def test_a_front_from_the_shell(tmp_path, without_ray):
    space = {"x": [1, 2, 3], "waste": [0, 1]}
    project = Project(tmp_path, task="support.tasks.traded", waste=0, searcher="grid", space=space)
    both = "sweep.metric=[val/acc,latency]", "sweep.direction=[max,min]"
    output = project.run_here(*both, "sweep.constraints=['latency < 3']", "sweep.keep_best=1")
    status = project.status()
    front = [status["trials"][number] for number in status["front"]]
    assert [trial["params"] for trial in front] == [{"x": 2, "waste": 0}, {"x": 1, "waste": 0}]
    assert "The front has 2 trials" in output
    assert [line.split()[1] for line in project.here("best", project.dir).splitlines()] == [
        "x=2",
        "x=1",
    ]
    paths = project.here("best", project.dir, "--checkpoint").splitlines()
    assert [Path(path, "x").read_text() for path in paths] == ["2", "1"]
    project.here("export", project.dir)
    log = JournalFileBackend(str(project.dir / "export/optuna-journal.log"))
    study = optuna.load_study(study_name=None, storage=JournalStorage(log))
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert {trial.number for trial in study.best_trials} == set(status["front"])


@pytest.mark.slow
def test_a_returned_tuple_under_the_plugin(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "config.yaml").write_text("width: 1\nwaste: 0\n")
    ours = (
        "hydra/sweeper=sweep",
        "hydra.sweeper.direction=[maximize,minimize]",
        "hydra.sweep.dir=out",
    )
    done = python(WITHOUT_RAY, "train.py", "-m", *ours, "width=1,2", "waste=0,1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = yaml.safe_load((tmp_path / "out/optimization_results.yaml").read_text())
    assert [each["values"] for each in results["solutions"]] == [[0.2, 2], [0.1, 1]]


def test_folds_and_a_returned_size_from_python(tmp_path, without_ray):
    def task(cfg):
        return {"loss": cfg.data.fold - cfg.width, "size": 1000 * cfg.width}

    result = sweep.run(
        task,
        {"width": [1, 2, 3]},
        config={"width": 1, "data": {"fold": 0}},
        dir=tmp_path / "out",
        metric="loss",
        constraints=["size <= 2e3"],
        repeats=3,
        repeat_key="data.fold",
        pruner="none",
    )
    assert (result.best.params, result.best.score) == ({"width": 2}, -1)
    assert result.best.error == pytest.approx(3**-0.5)
    assert len(result.trials) == len(result.to_dataframe()) == 9


def test_a_resume_confirms_the_winner(tmp_path, without_ray):
    project = Project(tmp_path, task="support.tasks.traded", waste=0, noise=1.0)
    project.run_here("sweep.trials=6", "sweep.metric=val/acc", "sweep.direction=max")
    output = project.here("resume", project.dir, "sweep.repeats=3")
    status = project.status()
    runs = [status["trials"][number]["score"] for number in status["best"]["runs"]]
    assert len(status["trials"]) == 6 + 3 * 2 and len(set(runs)) == 3
    assert status["best"]["score"] == pytest.approx(sum(runs) / 3)
    assert "only the leaders get more runs" in output
    assert "±" in output and "over 3 repeats" in output
    assert "dropped" not in project.here("resume", project.dir, "pruner=asha")
    assert "can only raise" in project.here("resume", project.dir, "sweep.repeats=2", status=2)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["sweep.metric=[a,b]", "sweep.direction=min"], "direction"),
        (["sweep.metric=[a,b]", "sweep.direction=[min,max,min]"], "direction"),
        (["sweep.metric=[a,a]", "sweep.direction=[min,max]"], "twice"),
        (["sweep.constraints=['size = 5']"], "Compare names"),
        (["sweep.constraints=['x > 2']"], "No point of the space"),
        (["sweep.repeats=0"], "sweep.repeats"),
        (["sweep.repeats=2", "sweep.repeat_key=x"], "swept too"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(tmp_path, without_ray, overrides, words):
    project = Project(tmp_path)
    assert words in project.run_here(*overrides, status=2)
    assert not project.dir.exists()
