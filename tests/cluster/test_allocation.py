import os

import pytest

from sweep.cluster import allocation, embedded, private
from sweep.config.settings import ClusterSettings
from sweep.errors import UsageError


@pytest.mark.parametrize(
    ("env", "cpus"),
    [
        ({}, 8),
        ({"SLURM_CPUS_ON_NODE": "3"}, 3),
        ({"SLURM_CPUS_ON_NODE": "64"}, 8),
        ({"SLURM_JOB_CPUS_PER_NODE": "2(x3),1", "SLURM_NODEID": "2"}, 2),
        ({"SLURM_JOB_CPUS_PER_NODE": "2(x3),1", "SLURM_NODEID": "3"}, 1),
    ],
)
def test_cpus_are_the_tightest_limit(monkeypatch, env, cpus):
    monkeypatch.setattr(allocation, "cores", lambda: list(range(16)))
    monkeypatch.setattr(allocation, "cgroup_cpus", lambda: 8.5)
    assert allocation.usable_cpus(env) == cpus


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_cpus():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert allocation.usable_cpus({}) == 1
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/id",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_cgroup_quotas_of_both_versions(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert allocation.cgroup_cpus(tmp_path, tmp_path / "membership") == quota


@pytest.mark.parametrize(
    ("installed", "env", "asked", "gpus", "logical"),
    [
        (4, {}, "auto", ["0", "1", "2", "3"], False),
        (4, {}, 0, [], False),
        (4, {"CUDA_VISIBLE_DEVICES": "3,1"}, "auto", ["3", "1"], False),
        (4, {"CUDA_VISIBLE_DEVICES": "3,1"}, 1, ["3"], False),
        (4, {"CUDA_VISIBLE_DEVICES": "GPU-ab,-1,2"}, "auto", ["GPU-ab"], False),
        (4, {"CUDA_VISIBLE_DEVICES": ""}, 2, ["4", "5"], True),
        (4, {"SLURM_JOB_ID": "1"}, "auto", [], False),
        (4, {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "2"}, "auto", ["2"], False),
        (0, {}, 2, ["0", "1"], True),
        (0, {"CUDA_VISIBLE_DEVICES": "5,7"}, 2, ["5", "7"], True),
        (0, {"CUDA_VISIBLE_DEVICES": "5,7"}, "auto", [], False),
    ],
)
def test_gpus_of_an_embedded_node(monkeypatch, installed, env, asked, gpus, logical):
    monkeypatch.setattr(private, "installed_gpus", lambda: (installed, "CUDA_VISIBLE_DEVICES"))
    size = embedded.local_size(ClusterSettings(gpus=asked), env)
    assert (size.gpus, size.logical) == (gpus, logical)


def test_real_and_logical_gpus_are_never_mixed(monkeypatch):
    monkeypatch.setattr(private, "installed_gpus", lambda: (1, "CUDA_VISIBLE_DEVICES"))
    with pytest.raises(UsageError, match=r"(?s)this machine has 1.*cluster.gpus=1"):
        embedded.local_size(ClusterSettings(gpus=2), {})


def test_memory_is_the_allocations():
    assert allocation.slurm_memory({"SLURM_MEM_PER_CPU": "3", "SLURM_CPUS_ON_NODE": "2"}) == 6 << 20
    assert allocation.slurm_memory({"SLURM_MEM_PER_NODE": "0"}) is None
