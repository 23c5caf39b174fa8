"""The checks of real GPUs on an embedded Ray, with the node's answer mocked."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from ray._private import accelerators

from support.fake_nvml import GIB, Gpu, Machine
from sweep.cluster import checks, embedded, node_probe
from sweep.cluster.node_probe import probe_local
from sweep.config.compose.build import job_from_dict
from sweep.errors import UsageError
from sweep.placement.model import Node

BLIND = "On box: Ray offers 2 GPUs, but torch sees 0."


@pytest.fixture
def preflight(tmp_path, monkeypatch):
    def run(libraries=("torch",), seen=0, logical=False, other=False, **config):
        def ask(job, nodes, folder, code, thorough):
            return [replace(probe_local(folder), installed_gpus=2, torch_gpus=seen)]

        monkeypatch.setattr(checks, "_ask", ask)
        monkeypatch.setattr(checks, "LOW_DISK", 0)
        monkeypatch.setattr(checks.blind_torch, "has_other_gpu_library", lambda: other)
        job, notices = job_from_dict(config, tmp_path), []
        cluster = SimpleNamespace(embedded=True, logical_gpus=logical)
        checks.preflight(job, cluster, [Node("id", "box", 8, 2)], None, notices.append, libraries)
        return [notice.splitlines()[0] for notice in notices]

    return run


@pytest.mark.parametrize("case", [{}, {"libraries": (), "mode": "torch_trainer"}])
def test_a_torch_that_sees_no_gpu_is_refused(preflight, case):
    with pytest.raises(UsageError, match=rf"{BLIND}\n.*resources.gpus=0"):
        preflight(**case)


@pytest.mark.parametrize("case", [{"libraries": ()}, {"other": True}])
def test_it_is_a_notice_if_the_task_may_train_without_torch(preflight, case):
    assert preflight(**case) == [BLIND]


@pytest.mark.parametrize("case", [{"seen": 2}, {"logical": True}, {"resources": {"gpus": 0}}])
def test_working_logical_and_unwanted_gpus_pass(preflight, case):
    assert preflight(**case) == []


def test_apples_gpu_is_not_offered(monkeypatch):
    apple = SimpleNamespace(
        get_current_node_num_accelerators=lambda: 1,
        get_visible_accelerator_ids_env_var=lambda: None,
    )
    monkeypatch.setattr(accelerators, "get_accelerator_manager_for_resource", lambda _: apple)
    assert embedded.local_size(job_from_dict({}).settings.cluster, {}).gpus == []


def test_each_mig_slice_is_offered_though_a_process_sees_only_one(tmp_path, monkeypatch):
    Machine(tmp_path, Gpu(slices=[10 * GIB] * 2), Gpu()).install(monkeypatch)
    monkeypatch.setattr(embedded.private, "installed_gpus", lambda: (2, "CUDA_VISIBLE_DEVICES"))
    offered = embedded.local_size(job_from_dict({}).settings.cluster, {}).gpus
    assert offered == ["MIG-0-0", "MIG-0-1", "GPU-1"]
    raylet = SimpleNamespace(environ=lambda: {"CUDA_VISIBLE_DEVICES": ",".join(offered)})
    monkeypatch.setattr(node_probe.psutil, "Process", lambda _: raylet)
    monkeypatch.setattr(node_probe.os, "environ", {})
    for seen, usable in ((1, 3), (0, 0)):
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=seen: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda count=seen: bool(count))
        assert node_probe._torch_gpus("CUDA_VISIBLE_DEVICES") == usable
