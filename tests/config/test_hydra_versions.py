"""What differs between Hydra 1.3 and 1.4. `make test-hydra-next` runs this under 1.4."""

import os
from dataclasses import replace

import hydra
import pytest

from support.configs import python
from sweep.config.point import trial_config

under_1_4 = pytest.mark.skipif(hydra.__version__.startswith("1.3."), reason="needs Hydra 1.4")

SAVE_JOB = """
import json, pathlib, sys, hydra, omegaconf, sweep, sweep.cli.sweeper, sweep.driver.run
def save(job):
    pathlib.Path("job.json").write_text(json.dumps(job.to_dict()))
    print("saved under", hydra.__version__)
    sys.exit()
sweep.cli.sweeper.drive = sweep.driver.run.run_job = save
"""
TRIAL = """
import json, pathlib
from sweep.config.job import Job
from sweep.config.task import call_task
job = Job.from_dict(json.loads(pathlib.Path("job.json").read_text()))
print("returned", call_task(job, {"x": 3}, number=0, output_dir=pathlib.Path("trial")))
"""
CLOSURE = """
omegaconf.OmegaConf.register_new_resolver("double", lambda value: 2 * value)
sweep.run(lambda cfg: cfg.y, {"x": range(4)}, config={"x": 0, "y": "${double:${x}}"})
"""
PROGRAM = """
@hydra.main(config_path=None, %s)
def main(cfg):
    return hydra.utils.instantiate({"_target_": "math.factorial", "_args_": [cfg.x]})
main()
"""
SWEEP = ["-m", "hydra/sweeper=sweep", "+x=1,3"]


@pytest.mark.parametrize("base", ["1.1", "1.2", "1.3", "1.4"])
def test_any_stored_version_base_composes(user, base):
    job = user.job()
    job = replace(job, snapshot=replace(job.snapshot, version_base=base))
    config = trial_config(job, {"model.layers": 3})
    assert (config.model.layers, config.hydra.runtime.version_base) == (3, base)


def test_a_yml_file_in_a_swept_group_is_left_out(user):
    user.write("conf/optimizer/old.yml", "name: old\n")
    assert user.job("optimizer=glob(*)").space.dimensions["optimizer"].values == ("adam", "sgd")


@under_1_4
@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments"),
    [(CLOSURE, []), (PROGRAM % "version_base=None", SWEEP)],
    ids=["sweep.run", "plugin"],
)
def test_a_job_stored_under_1_3_runs(tmp_path, script, arguments):
    (tmp_path / "script.py").write_text(SAVE_JOB + script)
    path = os.environ["PYTHONPATH"].split(os.pathsep)
    locked = os.pathsep.join(folder for folder in path if not hydra.__file__.startswith(folder))
    saved = python("script.py", *arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": locked})
    assert "saved under 1.3." in saved.stdout, saved.stderr
    done = python("-c", TRIAL, cwd=tmp_path)
    assert "returned 6" in done.stdout, done.stderr


@under_1_4
@pytest.mark.slow
def test_the_programs_execution_whitelist_holds_in_a_trial(tmp_path):
    (tmp_path / "script.py").write_text(SAVE_JOB + PROGRAM % "execution_whitelist=['math.sqrt']")
    saved = python("script.py", *SWEEP, cwd=tmp_path)
    assert "saved under 1.4." in saved.stdout, saved.stderr
    done = python("-c", TRIAL, cwd=tmp_path)
    assert done.returncode == 1
    assert "'math.factorial' is not in the Hydra execution whitelist" in done.stderr
