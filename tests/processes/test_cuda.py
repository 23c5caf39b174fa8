"""What a process can tell about its own use of GPUs, with the drivers mocked."""

import ctypes
import os
import subprocess
import sys

import pytest

from support import fake_cuda
from sweep.processes import cuda


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)


@pytest.mark.parametrize(
    ("started", "contexts", "holds"), [(False, (), False), (True, (), False), (True, (1,), True)]
)
def test_a_bare_start_is_told_from_a_context(started, contexts, holds, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", fake_cuda.loader(started=started, contexts=contexts))
    assert (cuda.has_started(), cuda.holds_context()) == (started, holds)


@pytest.mark.skipif(sys.platform != "linux", reason="ROCm needs Linux")
def test_rocm_has_started_once_its_device_is_open(tmp_path, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", fake_cuda.loader(started=False))
    monkeypatch.setattr(cuda, "_ROCM_FILE", str(tmp_path / "kfd"))
    (tmp_path / "kfd").touch()
    assert not cuda.has_started()
    with (tmp_path / "kfd").open():
        assert cuda.has_started()


@pytest.mark.slow
def test_ray_imports_on_rocm_under_rocr_visible_devices_alone():
    script = """
import os, sys, types
exists = os.path.exists
os.path.exists = lambda path: path == "/dev/kfd" or exists(path)
smi = sys.modules["ray._private.thirdparty.pyamdsmi"] = types.ModuleType("pyamdsmi")
smi.smi_initialize, smi.smi_get_device_count = lambda: None, lambda: 8
from sweep.cluster.embedded import local_size
from sweep.config.settings import ClusterSettings
print(local_size(ClusterSettings()).gpus)
"""
    env = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    env["ROCR_VISIBLE_DEVICES"] = "5,6"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout == "['0', '1']\n", done.stderr


@pytest.mark.gpu
def test_nvidias_driver_answers_as_the_mock_does():
    script = """
import ctypes, torch
from sweep.processes import cuda
from sweep.trial.environment import keep_cuda_forkable
keep_cuda_forkable()
bare_start = lambda: ctypes.CDLL("libcuda.so.1").cuInit(0)
for step in torch.cuda.is_available, bare_start, torch.ones(1).cuda:
    step()
    print(cuda.has_started(), cuda.holds_context())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "False False\nTrue False\nTrue True\n", done.stderr
