"""Real Lightning trials whose checkpoints are too large to hold up their reports."""

import pytest
import torch

from support.project import Project

pytestmark = pytest.mark.slow
DDP = ("mode=torch_trainer", "resources.workers=2")


def steps_in(checkpoint):
    return torch.load(f"{checkpoint}/checkpoint.ckpt")["state_dict"]["counter"].unique().tolist()


@pytest.mark.parametrize("mode", [(), DDP])
def test_the_winner_has_its_scored_step_and_a_pruned_trial_stops(tmp_path, without_ray, mode):
    options = {"first_points": [{"x": 0.1}, {"x": 0.9}], "trials": 2, "concurrency": 1}
    project = Project(tmp_path, task="support.torch_tasks.large", steps=6, sweep=options)
    output = project.run_here("pruner=asha", "pruner.grace=1", *mode)
    status = project.status()
    assert [len(trial["reports"]) for trial in status["trials"]] == [6, 1]
    assert (status["best"]["step"], steps_in(status["best"]["checkpoint"])) == (3, [3])
    assert steps_in(project.dir / "trials/0001/checkpoints/step-1.1") == [1]
    shares = status["time_shares"]
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares["busy"], shares["starts"], shares["checkpoints"]) > 0
    assert f"{shares['checkpoints']:.0%} checkpoints" in output


def test_training_goes_on_during_a_write_and_a_kill_repeats_it(tmp_path, without_ray):
    acts = {"0:5": "killed_once"}
    project = Project(tmp_path, task="support.torch_tasks.large", steps=6, held=True, acts=acts)
    project.run_here("sweep.trials=1")
    status = project.status()
    (trial,) = status["trials"]
    resumed = trial["attempts"][1]["step"]
    assert resumed < 3
    epochs = [line["epoch"] for line in project.side("epoch")]
    assert epochs == [1, 2, 3, 4, 5, *range(resumed + 1, 7)]
    assert (len(trial["reports"]), steps_in(status["best"]["checkpoint"])) == (6, [3])
