"""How a rank takes its GPU, with a torch that the test writes."""

import os
import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import pytest

from sweep.config.settings.schema import Settings, SweepSettings
from sweep.errors import UsageError
from sweep.trial import blind_torch, environment
from sweep.trial.messages import RankLocation

CUDA, HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
TORCH = """
import os
from types import SimpleNamespace
__version__, calls = "2.9+fake", []
queued = []
start_cuda = lambda: [call() for call in queued] and calls
set_num_threads = set_num_interop_threads = lambda count: None
cuda = SimpleNamespace(
    _lazy_call=queued.append,
    is_available=lambda: "BLIND" not in os.environ,
    set_device=lambda index: calls.append(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[index]),
    get_device_properties=lambda index: SimpleNamespace(total_memory=2**33),
    set_per_process_memory_fraction=lambda *cap: calls.append(cap),
)
"""


@pytest.fixture(autouse=True)
def import_torch(tmp_path, monkeypatch):
    """Import the fake, under a name of its own that the rank takes for torch's."""
    name, register = f"torch_{tmp_path.name}", environment.register_post_import_hook
    (tmp_path / f"{name}.py").write_text(TORCH)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(environment, "register_post_import_hook", lambda f, _: register(f, name))
    monkeypatch.setattr(blind_torch, "find_spec", lambda library: (tmp_path / library).exists())
    monkeypatch.setattr(os, "environ", {CUDA: "4,7"})
    yield lambda: import_module(name)
    sys.modules.pop(name, None)


def claim(ids=("7",), warn=None, command=None, **changes):
    work = {"mode": "single", "cpus": 1, "gpus": 1, "logical_gpus": False, "interface": None}
    work["job"] = SimpleNamespace(settings=Settings(sweep=SweepSettings(command=command)))
    location = RankLocation("node", list(ids))
    return environment.claim_device(SimpleNamespace(**work | changes), location, warn)


def test_the_gpu_is_taken_when_the_task_starts_cuda_whatever_the_script_has_named(import_torch):
    assert claim(gpus=0.5) == "cuda:1"
    os.environ[CUDA] = "0,1"
    assert import_torch().calls == []
    assert import_torch().start_cuda() == ["7", (0.5 - 1 / 16, 1)]  # less its context


def test_torch_queues_a_call_until_cuda_starts(monkeypatch):
    torch, calls = import_module("torch"), []
    monkeypatch.setattr(torch.cuda, "_queued_calls", [])
    for started in (False, True):
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda answer=started: answer)
        environment.when_cuda_starts(torch, partial(calls.append, started))
    assert (calls, len(torch.cuda._queued_calls)) == ([True], 1)


def test_the_rank_of_a_command_leaves_the_gpu_to_the_process_that_trains(import_torch):
    assert claim(gpus=0.5, command=["torchrun"]) == "cuda:1"
    assert import_torch().start_cuda() == []


def test_a_blind_torch_is_refused_only_once_the_task_imports_it(import_torch):
    os.environ["BLIND"] = "1"
    assert claim() == "cuda:1"
    with pytest.raises(UsageError, match=r"torch 2.9\+fake sees none[\s\S]*resources.gpus=0"):
        import_torch()


def test_beside_another_gpu_library_a_blind_torch_is_a_warning_but_for_ddp(import_torch, tmp_path):
    os.environ["BLIND"], warnings = "1", []
    (tmp_path / "jax_plugins").mkdir()
    import_torch()
    claim(warn=lambda kind, text: warnings.append(text))
    assert "sees none" in warnings[0]
    with pytest.raises(UsageError, match="sees none"):
        claim(mode="torch_trainer")


def test_logical_gpus_need_no_cuda(import_torch):
    os.environ["BLIND"] = "1"
    import_torch()
    assert claim(logical_gpus=True) == "cpu"


def test_a_rank_without_gpus_sees_none_on_rocm():
    os.environ[HIP] = "4,7"
    assert (claim(ids=()), os.environ[HIP], os.environ[CUDA]) == ("cpu", "", "")


def test_ranks_share_their_gpus_on_rocm_and_in_the_order_of_their_ids():
    os.environ.update({CUDA: "10,11,9", HIP: "10"})
    environment.share_devices()
    assert os.environ[CUDA] == os.environ[HIP] == "9,10,11"


def test_the_ranks_of_a_group_get_an_interface():
    claim(logical_gpus=True, mode="torch_trainer")
    assert os.environ["GLOO_SOCKET_IFNAME"].startswith("lo")
