"""Real trials whose checkpoints are damaged, or whose sweep's folder is moved."""

import signal
import sys
from pathlib import Path

import pytest

from support.project import Project
from sweep.record.checksums import checksum_during, has_changed

pytestmark = pytest.mark.usefixtures("without_ray")

ZEROED = """
import pathlib, tempfile, sweep

def fit(cfg):
    trial, met = sweep.current_trial(), pathlib.Path(cfg.side_log).with_name("met")
    weight = (trial.checkpoint / "weight").read_bytes()[0] if trial.checkpoint else 0
    for step in range(trial.step + 1, 5):
        if step == 4 and not met.exists():
            met.touch()
            (trial.dir / "checkpoints/step-3.1/weight").write_bytes(bytes(1))
            raise OSError("Stale file handle")
        weight += 1
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "weight").write_bytes(bytes([weight]))
            sweep.report({"val/loss": [1, 5, 6, 0][step - 1], "weight": weight}, folder)
"""


@pytest.mark.slow
def test_zeroed_weights_are_neither_trained_on_nor_handed_out(tmp_path):
    project = Project(tmp_path, task="zeroed.fit", sweep={"trials": 1})
    (tmp_path / "zeroed.py").write_text(ZEROED)
    assert "Trial 0 goes on after step 1" in project.run_here()
    [trial] = project.status()["trials"]
    assert [report["metrics"]["weight"] for report in trial["reports"]] == [1, 2, 3, 4]
    Path(project.here("best", project.dir, "--checkpoint").strip(), "weight").write_bytes(bytes(1))
    for form in (["--checkpoint"], ["--to", tmp_path / "copy"]):
        assert "does not match its checksum" in project.here("best", project.dir, *form, status=1)


def test_only_a_change_to_what_was_written_counts(tmp_path):
    (file := tmp_path / "weights").write_text("12")
    assert checksum_during(lambda: file.write_text("123"), tmp_path) is None
    written = checksum_during(lambda: None, tmp_path)
    (tmp_path / ".DS_Store").write_text("finder")
    assert not has_changed(tmp_path, written)
    (tmp_path / ".DS_Store").unlink()
    file.write_text("124")
    assert has_changed(tmp_path, written)


MOVED = """
import contextlib, os, pathlib, signal, subprocess, time, sweep

def fit(cfg):
    mine, log = sweep.current_trial().dir, open(cfg.side_log, "a", buffering=1)
    print('{"event": "training"}', file=log)
    while mine.exists():
        time.sleep(0.01)
    with contextlib.suppress(Exception):
        os.makedirs(mine / "out/model")
    if cfg.shell:
        subprocess.run(["mkdir", "-p", mine / "out/model"])
    print('{"event": "saved"}', file=log)
    signal.pause()
"""


@pytest.mark.slow
@pytest.mark.parametrize("workdir", ["own", "launch"])
def test_a_trial_does_not_make_a_moved_folder_again(tmp_path, workdir):
    options = {"trials": 1, "workdir": workdir}
    shell = workdir == "own" and sys.platform == "linux"
    project = Project(tmp_path, task="moved.fit", shell=shell, sweep=options)
    (tmp_path / "moved.py").write_text(MOVED)
    with project.started(*project.arguments(), ray=False) as driver:
        project.wait_for(driver, "training")
        driver.send_signal(signal.SIGSTOP)  # a killed one might take its trial along in time
        project.dir.rename(tmp_path / "elsewhere")
        project.wait_for(driver, "saved")
        assert not project.dir.exists()
