"""A whole sweep on a real Ray, whose GPUs are those of a played NVML."""

import pytest

from support.cluster import local_cluster
from support.fake_nvml import GIB, Gpu, Machine
from support.project import Project

pytestmark = [pytest.mark.ray, pytest.mark.cluster, pytest.mark.long]


def test_a_filled_gpu_is_set_aside_and_the_other_is_shared_as_measured(tmp_path, monkeypatch):
    Machine(tmp_path / "nvml", Gpu(used=76 * GIB), Gpu()).install(monkeypatch)
    (root := tmp_path / "project").mkdir()
    sweep = {"trials": 7, "shared": [str(tmp_path / "nvml")]}
    project = Project(root, task="support.slot_tasks.measured", sweep=sweep)
    with local_cluster({"cpus": 8, "gpus": 2, "resources": {"accelerator_type:A100": 1}}) as ray:
        output = project.run(f"cluster.address={ray.address}", "isolation=shared")
    assert "GPU 0 of node-0 has 95% of its memory taken by other processes" in output
    assert "held up to 20 GiB of 80 GiB. Each GPU now runs 3 trials at once." in output
    assert project.statuses() == ["completed"] * 7
    assert sum(line["gpus"] == ["0"] for line in project.side("start")) == 1
