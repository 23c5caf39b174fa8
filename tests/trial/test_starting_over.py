"""A resumed trial that trains from its beginning counts its steps from 1, in real processes."""

import pytest

from support.project import Project
from sweep.trial.failure import StartOver, from_exception

TASK = """
import os, pathlib, signal, tempfile, sweep

def fit(cfg):
    trial = sweep.current_trial()
    killed = pathlib.Path(cfg.side_log).with_name("killed")
    attempt = 2 if killed.exists() else 1
    if trial.world_size > 1:  # or a late rank would see this attempt's own mark
        import torch.distributed
        torch.distributed.barrier()
    if trial.rank in cfg.readers:
        trial.checkpoint
    for step in range(3 if attempt == 2 and 0 in cfg.readers else 1, 5):
        if (attempt, step, trial.rank) == (1, 3, 0):
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "weights").touch()
            sweep.report({"val/loss": 10 * attempt + step}, folder)
        if attempt == 2:
            with open(f"{killed}-{trial.rank}", "a") as file:
                print(sweep.trial.session.active_session().steps_done, file=file)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "readers", "curve"),
    [(1, [], [21, 22, 23, 24]), (2, [1], [21, 22, 23, 24]), (2, [0], [11, 12, 23, 24])],
)
def test_all_ranks_count_as_rank_zero_does(tmp_path, without_ray, workers, readers, curve):
    project = Project(tmp_path, task="looping.fit", readers=readers, sweep={"trials": 1})
    (tmp_path / "looping.py").write_text(TASK)
    project.run_here(*["mode=torch_trainer", "resources.workers=2"] * (workers - 1))
    status = project.status()
    assert [r["metrics"]["val/loss"] for r in status["trials"][0]["reports"]] == curve
    assert status["warnings"] == []
    for rank in range(workers):
        counted = (tmp_path / f"killed-{rank}").read_text().split()
        assert counted == [str(value - 20) for value in curve if value > 20]


@pytest.mark.parametrize(
    ("cause", "kind"),
    [(None, "start_over"), (KeyError("file"), "start_over"), (OSError(28, "full"), "disk_full")],
)
def test_a_failed_resume_asks_to_start_over_unless_the_machine_is_at_fault(tmp_path, cause, kind):
    error = StartOver("resuming raised")
    error.__cause__ = cause
    assert from_exception(error, tmp_path).kind == kind
