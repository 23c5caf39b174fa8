import shlex

import pytest
from omegaconf import OmegaConf

from support.configs import UserFolder
from support.sweeps import recording
from sweep.config.compose.build import with_overrides
from sweep.config.compose.shell import compose_job
from sweep.config.task import trial_config
from sweep.errors import SweepError
from sweep.views import commands

PARAMS = {"model.lr": 1.2345678901234e-05, "model.name": "it's $(a), b", "model.size": "1e3"}
CONFIG = {
    "model": {"lr": 0.1, "name": "a", "size": 1, "twin": "${model.lr}"},
    "token": "${oc.env:SOME_TOKEN}",
    "space": {"model.lr": "interval(0, 1)", "model.name": ["a", "b"], "model.size": [1, "1e3"]},
    "sweep": {"metric": "accuracy", "direction": "max", "trials": 7},
}


@pytest.fixture
def best(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    with recording(tmp_path / "sweep", **CONFIG) as sweep:
        sweep.trial([0.5], {"model.lr": 0.5, "model.name": "a", "model.size": 1})
        sweep.trial([0.5, 0.9, 0.1], PARAMS, checkpoints=True)

    def best(*flags):
        assert commands.best([sweep.folder.location, *flags]) == 0
        return capsys.readouterr().out

    best.sweep = sweep
    return best


def model_of(job):
    return OmegaConf.to_container(trial_config(job, {}).model, resolve=True)


WANTED = {key.removeprefix("model."): value for key, value in PARAMS.items()}
WANTED["twin"] = WANTED["lr"]


def test_pasted_overrides_give_the_winners_values(best):
    assert model_of(with_overrides(best.sweep.job, shlex.split(best()))) == WANTED


def test_the_yaml_is_an_experiment_of_one_trial(best, tmp_path):
    text = best("--yaml")
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/winner.yaml").write_text(text)
    job = compose_job(["--config-dir", str(tmp_path), "+experiment=winner"])
    sweep = job.settings.sweep
    assert model_of(job) == WANTED
    assert (job.settings.task, job.space.size) == ("train.fit", 1)
    assert (sweep.metric, sweep.direction, sweep.trials) == ("accuracy", "max", 1)
    assert "secret" not in text and "${oc.env:SOME_TOKEN}" in text


def test_the_yaml_holds_the_winning_option_of_a_swept_group(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    user = UserFolder(tmp_path)
    with recording("sweep", job=user.job("optimizer=adam,sgd resources.cpus=3")) as sweep:
        sweep.trial([1], {"model.lr": 0.01, "model.layers": 3, "optimizer": "sgd"})
    commands.best(["sweep", "--yaml"])
    user.write("conf/experiment/mine.yaml", capsys.readouterr().out)
    job = user.job()
    assert job.config["optimizer"] == {"name": "sgd", "momentum": 0.5}
    assert (job.config["model"]["layers"], job.settings.resources.cpus) == (3, 3)


def test_the_checkpoint_is_that_of_the_best_step(best, tmp_path):
    assert best("--checkpoint") == f"{tmp_path}/sweep/trials/0001/checkpoints/step-2.0\n"
    best.sweep.folder.remove("trials/0001")
    with pytest.raises(SweepError, match=r"(?s)Trial 1 has no checkpoint.*replay"):
        best("--checkpoint")


def test_a_failed_trial_is_no_winner(tmp_path):
    with recording(tmp_path) as sweep:
        sweep.trial([0.1], status="failed")
    with pytest.raises(SweepError, match="no winner"):
        commands.best([str(tmp_path)])
