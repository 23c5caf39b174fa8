"""What every integration does for unchanged code, in real trial processes."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import safetensors.torch
import torch

from support.loops import weight
from support.project import Project
from sweep.record.folder import Folder
from sweep.record.journal import load_state

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
DDP = ("mode=torch_trainer", "resources.workers=2")


class Library(NamedTuple):
    name: str
    metric: str
    load: Callable
    owns_the_loop: bool  # so that it knows the progress, and can go on from the middle


LIBRARIES = [
    Library(
        "lightning", "val/loss", lambda at: torch.load(f"{at}/checkpoint.ckpt")["state_dict"], True
    ),
    Library(
        "transformers",
        "eval_score",
        lambda at: safetensors.torch.load_file(f"{at}/model.safetensors"),
        True,
    ),
    Library("accelerate", "val/loss", lambda at: torch.load(f"{at}/model.pt"), False),
    Library("fabric", "val/loss", lambda at: torch.load(f"{at}/model.pt"), False),
]


@pytest.fixture(params=LIBRARIES, ids=lambda library: library.name)
def library(request):
    return request.param


def project_for(library, root, points, **config):
    options = {
        "metric": library.metric,
        "direction": "min",
        "concurrency": 1,
        "trials": len(points),
    }
    options["first_points"] = [{"x": x} for x in points]
    return Project(root, task=f"support.loops.{library.name}", sweep=options, **config)


def curves(project, library):
    trials = project.status()["trials"]
    return [[report["metrics"][library.metric] for report in t["reports"]] for t in trials]


def check_the_winner(project, library):
    status = project.status()
    best = status["best"]
    scored = project.side("scored", trial=best["number"], epoch=2)[0]
    assert (best["step"], status["warnings"]) == (2, [])
    assert weight(library.load(best["checkpoint"]).values()) == pytest.approx(scored["weight"])


@pytest.mark.parametrize("mode", [(), DDP], ids=["single", "two ranks"])
def test_it_reports_prunes_and_keeps_the_scored_checkpoint(tmp_path, without_ray, library, mode):
    project = project_for(library, tmp_path, [0.1, 0.9], pruner={"name": "asha", "grace": 1})
    project.run_here(*mode)
    ranks = 2 if mode else 1
    assert list(map(len, curves(project, library))) == [4, 1]
    assert project.statuses() == ["completed", "pruned"]
    assert [line["epoch"] for line in project.side("epoch", trial=1)] == [1] * ranks
    assert not any("Traceback" in log.read_text() for log in project.dir.glob("trials/*/*.log"))
    last = project.side("scored", trial=0, epoch=4)
    assert [(line["ranks"], line["weight"]) for line in last] == [
        (ranks, last[0]["weight"])
    ] * ranks
    check_the_winner(project, library)
    progress = [report.progress for report in load_state(Folder(project.dir)).trials[0].reports]
    assert progress == ([0.25, 0.5, 0.75, 1] if library.owns_the_loop else [None] * 4)


@pytest.mark.parametrize("mode", [(), DDP], ids=["single", "two ranks"])
def test_it_resumes_equal_to_an_unbroken_run(tmp_path, without_ray, library, mode):
    whole = project_for(library, tmp_path / "whole", [0.1])
    broken = project_for(library, tmp_path / "broken", [0.1], acts={"0:3": "killed_once"})
    whole.run_here(*mode), broken.run_here(*mode)
    assert curves(broken, library) == curves(whole, library)
    epochs = [line["epoch"] for line in broken.side("epoch", rank=0)]
    assert epochs[-2:] == [3, 4]
    assert epochs.count(1) == (1 if library.owns_the_loop else 2)
    check_the_winner(broken, library)


def test_it_pauses_and_goes_on(tmp_path, without_ray, library):
    points = [0.1, 0.9, 0.5]
    whole = project_for(library, tmp_path / "whole", points)
    paused = project_for(
        library, tmp_path / "paused", points, pruner={"name": "asha", "grace": 1, "pause": True}
    )
    whole.run_here(), paused.run_here()
    best = paused.status()["trials"][0]
    assert (best["attempts"][0]["paused"], best["status"]) == (True, "completed")
    assert curves(paused, library)[0] == curves(whole, library)[0]


def test_it_trains_and_resumes_on_a_played_gpu(tmp_path, without_ray, library):
    project = project_for(library, tmp_path, [0.1], acts={"0:3": "killed_once"})
    project.run_here("task=support.loops.on_a_played_gpu", f"+library={library.name}")
    assert {line["device"] for line in project.side("scored")} == {"cuda"}
    assert list(map(len, curves(project, library))) == [4]
    check_the_winner(project, library)


@pytest.mark.gpu
@pytest.mark.ray
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_it_trains_on_the_gpu(tmp_path, library, mode):
    project = project_for(library, tmp_path, [0.1], acts={"0:3": "killed_once"})
    project.run(f"mode={mode}")
    assert {line["device"] for line in project.side("scored")} == {"cuda"}
    check_the_winner(project, library)
