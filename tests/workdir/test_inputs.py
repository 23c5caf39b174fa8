"""A resume is refused if the files and variables that the job names have changed."""

import os
import shlex

import pytest

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.driver import inputs
from sweep.driver.provenance import driver_started
from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.state import SweepState

CONFIG = {
    "sweep": {"command": "sh run.sh tiny.py --val=val.csv --model base --output_dir res"},
    "space": {"set": ["a.txt", "b.txt"]},
    "set": "a.txt",
    "size": "${oc.env:SIZE}",
    "train": "${oc.env:TRAIN}",
    "seed": "${oc.env:SEED,0}",
    "hub": "${oc.env:HF_TOKEN}",
    "data_dir": "${oc.env:STAGE}/corpus",
    "work": "${oc.env:STAGE}",
    "name": "${oc.env:SLURM_JOB_ID}",
}
FILES = ["run.sh", "tiny.py", "val.csv", "base/w.bin", "res/w.bin", "a.txt", "b.txt", "other.txt"]


@pytest.fixture
def resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*FILES, "job1/corpus/x", "job1/junk", "job2/corpus/x", "job3/corpus/y"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    given = {"SIZE": "7", "HF_TOKEN": "hf_a", "STAGE": f"{tmp_path}/job1", "SLURM_JOB_ID": "1"}
    for name, value in (given | {"TRAIN": "s3://sets/v1"}).items():
        monkeypatch.setenv(name, value)
    job, state = job_from_dict(CONFIG).with_dir("out"), SweepState()
    started = driver_started(job)
    started.inputs = inputs.fingerprints(job, state, Folder("out"))
    report = ev.Reported(0, 1, {"score": 1}, time=0)
    state.apply_all([started, ev.TrialCreated(0, {}, 0, time=0), report])
    return lambda *more: inputs.fingerprints(with_overrides(job, list(more)), state, Folder("out"))


@pytest.mark.parametrize("name", ["tiny.py", "val.csv", "base/w.bin", "b.txt", "SIZE", "SEED"])
def test_a_change_is_named_with_what_to_type(resume, monkeypatch, tmp_path, name):
    monkeypatch.setenv(name, "8") if name.isupper() else (tmp_path / name).write_text("2")
    with pytest.raises(UsageError, match=f"ones:\n  {name} has changed .*\nPut") as refusal:
        resume()
    assert resume(shlex.split(str(refusal.value).splitlines()[-1])[-1])


def test_other_data_at_a_new_place_is_a_change(resume, monkeypatch, tmp_path):
    monkeypatch.setenv("STAGE", f"{tmp_path}/job3")
    with pytest.raises(UsageError, match="data_dir/x is gone"):
        resume()


def test_so_is_data_that_cannot_be_read_here(resume, monkeypatch):
    monkeypatch.setenv("TRAIN", "s3://sets/v2")
    with pytest.raises(UsageError, match="TRAIN has changed"):
        resume()


def test_a_requeue_a_new_token_mended_code_and_a_touch_are_not(resume, monkeypatch, tmp_path):
    before = resume()
    for name, value in {"HF_TOKEN": "b", "STAGE": f"{tmp_path}/job2", "SLURM_JOB_ID": "2"}.items():
        monkeypatch.setenv(name, value)
    for name in ("run.sh", "res/w.bin", "other.txt", "base/cache.arrow"):
        (tmp_path / name).write_text("2")
    os.utime("val.csv", (1, 1))
    assert resume() == before and "HF_TOKEN" not in before


def test_a_huge_file_is_sampled(resume, tmp_path):
    os.truncate("val.csv", 2**40)
    with pytest.raises(UsageError, match="val.csv has changed"):
        resume()


@pytest.mark.slow
def test_a_named_file_that_trials_add_to_is_no_input(launch):
    (results := launch.outside / "results.csv").write_text("x\n")
    script = "#!/bin/bash\necho $3 >> $2; echo loss 0.5"
    launch.script(script, "+x=1,2", "sweep.trials=1", words=["--results", str(results)])
    launch.here("resume", launch.dir, "sweep.trials=2")
    assert len(results.read_text().split()) == 3
