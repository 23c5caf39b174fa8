"""What the supervisor reads of an attempt's GPUs, from a played NVML."""

import ctypes
import os
from types import SimpleNamespace

import pytest

from support.fake_nvml import GIB, Gpu, Machine, hold
from sweep.execute import gpu_meter
from sweep.execute.gpu_meter import GpuMeter
from sweep.processes import cuda
from sweep.record.events import GpuUse
from sweep.trial.messages import GpuState

OWN, NEIGHBOUR = os.getpid(), os.getppid()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    gpu_meter.handle_of.cache_clear()
    yield lambda *gpus: Machine(tmp_path, *gpus).install(monkeypatch)
    gpu_meter.handle_of.cache_clear()


def state(meter):
    [found] = meter.states().values()
    return found


@pytest.mark.parametrize(
    ("pids", "shared", "peak"), [({OWN}, True, 3), ({1}, False, 3), ({1}, True, 0)]
)
def test_a_trials_memory_is_its_processes_or_else_what_its_gpu_has_gained(
    machine, pids, shared, peak
):
    machine(Gpu(), Gpu())
    hold(20 * GIB, gpu=1, pid=NEIGHBOUR)
    meter = GpuMeter(["1"], shared)
    for held, utilisation, busy in ((1, 90, False), (3, 20, True), (2, 40, True)):
        hold(held * GIB, utilisation, gpu=1)
        meter.sample(pids, busy)
    assert meter.use() == GpuUse(0.3, peak * GIB, 80 * GIB)
    assert state(meter) == GpuState(taken=0.25)


def test_a_gpu_that_fills_up_beside_the_trial_is_seen_to(machine):
    machine(Gpu())
    meter = GpuMeter(["0"], shared=False)
    hold(GIB, gpu=0), hold(60 * GIB, gpu=0, pid=NEIGHBOUR)
    meter.sample({OWN})
    assert state(meter).taken == 0.75


@pytest.mark.parametrize(
    ("before", "after", "faulty"),
    [
        ({"lost": True}, {}, True),
        ({}, {"lost": True}, True),
        ({"errors": 1}, {"errors": 2}, True),
        ({"errors": 1}, {}, False),
    ],
)
def test_a_lost_gpu_and_a_new_memory_error_are_faults(machine, before, after, faulty):
    gpus = machine(Gpu(**before))
    meter = GpuMeter(["0"], shared=False)
    gpus.change(0, **after)
    meter.sample({OWN})
    assert state(meter).faulty == faulty


@pytest.mark.parametrize(("order", "total"), [(None, 80), ("PCI_BUS_ID", 16)])
def test_among_unequal_gpus_cuda_says_which_one_its_index_means(machine, monkeypatch, order, total):
    machine(Gpu("Tesla T4", 16 * GIB), Gpu())
    monkeypatch.setattr(gpu_meter, "_uuid_from_cuda", {"0": "1", "1": "0"}.get)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order or "FASTEST_FIRST")
    meter = GpuMeter(["0"], shared=False)
    meter.sample({OWN})
    assert meter.use().total == total * GIB


@pytest.mark.parametrize("name", ["MIG-0-1", "0"])
def test_a_mig_slice_has_a_peak_and_no_utilisation(machine, monkeypatch, name):
    machine(Gpu(slices=[10 * GIB, 20 * GIB]))
    monkeypatch.setattr(gpu_meter, "_uuid_from_cuda", lambda _: "0-1")
    meter = GpuMeter([name], shared=False)
    hold(GIB, gpu="MIG-0-1")
    meter.sample({OWN})
    assert meter.use() == GpuUse(None, GIB, 20 * GIB)


def test_a_gpu_that_neither_library_knows_shows_nothing(machine):
    machine(Gpu())
    meter = GpuMeter(["GPU-unknown"], shared=False)
    meter.sample({OWN})
    assert (meter.use(), state(meter)) == (None, GpuState())


def test_cudas_uuid_is_written_as_nvml_takes_it(monkeypatch):
    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGet=lambda device, index: 0,
        cuDeviceGetUuid_v2=lambda uuid, device: setattr(uuid, "raw", bytes(range(16))),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert cuda.first_uuid() == "00010203-0405-0607-0809-0a0b0c0d0e0f"
