"""A task on a played GPU starts CUDA itself, and cannot leave its GPU before that."""

import os

import pytest

from support.fake_nvml import Gpu, Machine
from support.project import TESTS, Project, python_path

pytestmark = [pytest.mark.cluster, pytest.mark.long]
TASK = """
import os, torch
from support.tasks import note
from sweep.cluster import nvml

def opened():
    return [gpu.label for gpu in nvml.devices() if os.getpid() in gpu.pids()]

def fit(cfg):
    before = opened()
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    if cfg.picks:
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    torch.ones(1, device="cuda")
    note(cfg, "opened", before=before, after=opened())
    return cfg.x
"""


@pytest.mark.parametrize(
    ("options", "gpus"),
    [("+picks=true", "1"), ("+picks=false mode=torch_trainer resources.workers=2", "12")],
)
def test_no_gpu_is_opened_before_the_task_and_then_only_its_own(tmp_path, options, gpus):
    (tmp_path / "app").mkdir()
    project = Project(tmp_path / "app", task="app.fit", sweep={"trials": 1})
    (project.root / "app.py").write_text(TASK)
    own = {"PYTHONPATH": python_path(TESTS / "support/played")}
    env = Machine(tmp_path / "nvml", Gpu(), Gpu(), Gpu()).variables(os.environ | own)
    project.run(*options.split(), env=env | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)})
    seen = sorted((line["before"], line["after"]) for line in project.side("opened"))
    assert seen == [([], [gpu]) for gpu in gpus]
