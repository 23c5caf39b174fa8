import os
import signal
import sys
from contextlib import closing
from functools import cache

import pytest

# Whatever a test starts, no AWS client may go looking for an instance's credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Google's client asks a metadata address for them, unless it is pointed at an emulator.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:0"

os.environ["WANDB_ERROR_REPORTING"] = "false"
# Nor may a call of Ray's start an unguarded cluster.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What no package supplies, by the words that name it in the reason for a skip.
MAY_BE_ABSENT = (
    "CUDA",
    "../shared/programs",
    "../shared/data",
    "curves beside the repository",
    "KUBERAY_RAYJOB_CRD",
)
MAY_BE_ABSENT += ("Hydra 1.4",)  # `make test-hydra-next` runs these


@cache
def has_cuda():
    import torch

    return torch.cuda.is_available()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep to one cluster at a time under pytest-xdist. A `slow` test starts none."""
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if "ray" in marks or ("cluster" in marks and "slow" not in marks):
            item.add_marker(pytest.mark.xdist_group("cluster"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cuda():
        pytest.skip("needs CUDA")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return required((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return required((yield))


def required(report):
    """Turn a skip into a failure where all prerequisites should be installed."""
    strict = os.environ.get("SWEEP_TESTS_REQUIRE_ALL") == "1"
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not any(words in reason for words in MAY_BE_ABSENT):
            report.outcome = "failed"
            report.longrepr = f"SWEEP_TESTS_REQUIRE_ALL=1 forbids this skip: {reason}"
    return report


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """Accelerate keeps its devices for the whole process, and so for the next test's forks."""
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def fork_servers():
    from support.without_ray import ForkServers

    with closing(ForkServers()) as servers:
        yield servers


@pytest.fixture
def without_ray(fork_servers, monkeypatch):
    """Sweeps that this process drives get real trial processes, but no Ray."""
    from support.without_ray import ray_replaced

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("sweep.driver.own_process._can_fork", lambda: False)  # the pool is ours
    with ray_replaced(fork_servers):
        yield
