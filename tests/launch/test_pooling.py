import os

import pytest

from sweep.cluster import allocation, private
from sweep.config.settings import Settings
from sweep.errors import UsageError
from sweep.launch import pooling
from sweep.launch.detect import Rank


@pytest.fixture
def offers(tmp_path, monkeypatch):
    """Gives the offers of four Slurm tasks on a node with 8 cores, 8 GB and four GPUs."""
    for index in range(4):
        (tmp_path / f"nvidia{index}").touch()
    gpu_devices = allocation.gpu_devices
    monkeypatch.setattr(allocation, "gpu_devices", lambda: gpu_devices(tmp_path))
    monkeypatch.setattr(allocation, "cores", lambda: list(range(16)))
    monkeypatch.setattr(allocation, "cgroup_cpus", lambda: None)
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None, raising=False)
    monkeypatch.setenv("SLURMD_NODENAME", "alpha")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "8192")

    def offer(rank, cgroups):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" if cgroups else str(rank))
        count = 1 if cgroups else 4
        monkeypatch.setattr(private, "installed_gpus", lambda: (count, "CUDA_VISIBLE_DEVICES"))
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", lambda file, _: not cgroups or file.name[-1] == str(rank))
            return pooling.offer(Rank("srun", rank, 4, rank, 4, "run"))

    return lambda cgroups: [offer(rank, cgroups) for rank in range(4)]


def sizes(offers):
    nodes = pooling.nodes(offers, "gpu").values()
    taken = {node["name"]: pooling.take_over(Settings(), node) for node in nodes}
    return {name: (size.cpus, size.gpus, size.memory >> 30) for name, size in taken.items()}


def test_the_ranks_of_a_machine_make_one_node(offers, capsys):
    assert sizes(offers(cgroups=False)) == {"alpha": (8, ["0", "1", "2", "3"], 8)}
    assert not capsys.readouterr().err


def test_ranks_that_each_call_their_own_gpu_0_make_a_node_each(offers, capsys):
    assert sizes(offers(cgroups=True)) == {f"alpha:{rank}": (2, ["0"], 2) for rank in range(4)}
    assert "--ntasks-per-node=1" in capsys.readouterr().err


def test_a_divided_machine_is_not_passed_off_as_whole_ones(offers):
    with pytest.raises(UsageError, match=r"(?s)isolation=node takes whole.*--ntasks-per-node=1"):
        pooling.nodes(offers(cgroups=True), "node")
