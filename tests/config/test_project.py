"""A Hydra project's job and trials, without Ray."""

import json
import shutil

import pytest

from support.configs import INSTEAD_OF_OPTUNA, copy_project, notes, python
from sweep.config.compose import optuna_keys
from sweep.config.job import Job

pytestmark = pytest.mark.slow

# Starts the project as the shell would, but saves the job where the engine would run it.
SAVE_JOB = """
import json, pathlib, sweep.cli.sweeper
def save(job):
    pathlib.Path("job.json").write_text(json.dumps(job.to_dict()))
    return 0
sweep.cli.sweeper.drive = save
"""
TRIAL = """
import json, pathlib, sys
from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.task import call_task, import_task
job = Job.from_dict(json.loads(pathlib.Path(sys.argv[1]).read_text()))
job = with_overrides(job, sys.argv[3:])
params = {"model.latent": 3, "optimizer": "sgd"}
print("returned", call_task(job, params, number=5, output_dir=pathlib.Path(sys.argv[2])))
"""


@pytest.fixture
def project(tmp_path):
    folder = copy_project(tmp_path)
    with (folder / "app/helpers.py").open("a") as file:
        file.write(SAVE_JOB)
    return folder


def start(project, *arguments, how=("app/train.py",)):
    done = python(*how, *arguments, "fit=false", cwd=project)
    assert done.returncode == 0, done.stderr
    return Job.from_dict(json.loads((project / "job.json").read_text()))


def test_optuna_file_means_the_same_and_trial_sees_what_the_shell_would(project, tmp_path):
    job = start(project, *INSTEAD_OF_OPTUNA, "hydra.sweeper.trials=6")
    options, searcher = job.settings.sweep, job.settings.searcher
    assert (options.trials, options.concurrency, options.direction) == (6, 1, "min")
    assert (searcher.name, searcher.options, options.seed) == ("tpe", {"warmup": 2}, 7)
    assert (options.metric, job.settings.pruner.name, job.settings.mode) == (None, "none", "single")
    assert job.space.size == 6
    shutil.rmtree(project / "configs")
    done = python("-c", TRIAL, project / "job.json", f"{job.dir}/trials/0005", cwd=tmp_path)
    assert "returned 6" in done.stdout, done.stderr
    output = project / job.dir / "5"
    [seen] = notes(output)
    config = seen.pop("config")
    assert seen == {
        "event": "started",
        "cwd": str(project),
        "original_cwd": str(project),
        "relative_file": True,
        "environment": "regression",
    }
    assert config["optimizer"] == {
        "_target_": "torch.optim.SGD",
        "_partial_": True,
        "lr": 0.01,
        "momentum": 0.5,
    }
    assert config["paths"] == {
        "root": str(project),
        "output": str(output),
        "work": str(project),
        "optimizer_name": "sgd",
        "stamp": output.parent.name,
    }
    assert (config["task"], config["mode"], config["announced"]) == ("regression", "fast", "yes")
    assert "sweep" not in config
    assert "Output is in" in (output / "train.log").read_text()


def test_started_as_a_module_with_chdir_and_replayed_with_overrides(project, tmp_path):
    arguments = ["-m", "hydra/sweeper=sweep", "model.latent=1,3", "optimizer=adam,sgd"]
    settings = ["metric=val/score", "pruner.grace=2", "pruner=asha", "resources.gpus=0.5"]
    settings = [optuna_keys.PREFIX + line for line in settings]
    job = start(project, *arguments, *settings, "hydra.job.chdir=true", how=("-m", "app.train"))
    assert (job.settings.pruner.grace, job.settings.resources.gpus) == (2, 0.5)
    done = python("-c", TRIAL, project / "job.json", "again", "model.latent=10", cwd=tmp_path)
    assert "returned 20" in done.stdout, done.stderr
    [seen] = notes(tmp_path / "again")
    assert (seen["cwd"], seen["original_cwd"]) == (str(tmp_path / "again"), str(project))


def test_keys_that_cannot_be_honoured_are_named(project):
    keys = ["storage=sqlite:///x.db", "study_name=a", "metrc=x", "n_trials=0", "mode=singel"]
    lines = [optuna_keys.PREFIX + key for key in keys]
    done = python("app/train.py", *INSTEAD_OF_OPTUNA, *lines, "fit=false", cwd=project)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    for words in (
        "hydra.sweeper.storage cannot be honoured",
        "hydra.sweeper.study_name has no effect",
        "hydra.sweeper.metrc is not a setting. Did you mean metric?",
        "hydra.sweeper.trials is 0",
        'hydra.sweeper.mode is "singel"',
    ):
        assert words in done.stderr


def test_structured_configs_and_a_mandatory_group(tmp_path):
    (tmp_path / "app.py").write_text(STRUCTURED + SAVE_JOB + "main()\n")
    job = start(tmp_path, "-m", "hydra/sweeper=sweep", "optimizer=adam,sgd", how=("app.py",))
    done = python("-c", TRIAL, "job.json", tmp_path / "out", cwd=tmp_path)
    assert (job.added, "returned ('Sgd', 3.0)" in done.stdout) == ([], True), done.stderr


STRUCTURED = """
import dataclasses as d, hydra, omegaconf as o, typing
from hydra.core.config_store import ConfigStore
Adam, Sgd = (d.make_dataclass(name, [("lr", float, 0.1)]) for name in ("Adam", "Sgd"))
Model = d.make_dataclass("Model", [("latent", float, 1.0)])
for name, node in ("adam", Adam), ("sgd", Sgd):
    ConfigStore.instance().store(name, node, group="optimizer")
top = {"defaults": ["_self_", {"optimizer": "???"}], "model": Model, "fit": True}
ConfigStore.instance().store("top", top)
@hydra.main(None, "top", "1.3")
def main(cfg):
    return o.OmegaConf.get_type(cfg.optimizer).__name__, cfg.model.latent
"""


def test_other_hydra_programs_load_none_of_the_engine(tmp_path):
    code = (
        "import sys; from hydra.core.plugins import Plugins; Plugins.instance();"
        "print([m for m in sys.modules if m.startswith(('sweep', 'hydra_plugins.sweep'))])"
    )
    assert python("-c", code, cwd=tmp_path).stdout.strip() == "['hydra_plugins.sweep_sweeper']"
