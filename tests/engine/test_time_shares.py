"""Where the slots' time went, and what NVML showed."""

from types import SimpleNamespace

import pynvml
import pytest

from sweep.execute import gpu_meter
from sweep.record.events import GpuUse
from sweep.record.journal import load_state
from sweep.trial import messages as m
from sweep.views.progress import Progress
from sweep.views.summary import summary

GIB = 2**30


def spend(driver, gpu=None):
    """Run a trial of 20 s, after 5 s of idling."""
    driver.now += 5
    work = driver.engine.assign()
    driver.now += 2
    driver.begin(work=work)
    driver.now += 18
    phases = {"start": 3, "busy": 14, "saving": 0.5, "storing": 1.5, "verdict": 1}
    driver.engine.hear(work.number, m.Usage(14.5, 0, phases, gpu))
    driver.end(work.number, returned=1.5)


def test_busy_is_the_users_code_alone(drive):
    driver = drive()
    spend(driver), spend(driver)
    state = load_state(driver.journal.folder)
    expected = {"busy": 0.56, "starts": 0.12, "checkpoints": 0.08, "verdicts": 0.04, "idle": 0.2}
    assert Progress().update(state).shares(state.updated) == pytest.approx(expected)
    text = summary(driver.journal.folder, state)
    assert "GPU time 56% busy\n" in text
    assert "12% starts, 8% checkpoints, 4% waits for a verdict, 20% idle" in text


@pytest.mark.parametrize(
    ("utilisation", "peak", "advice"),
    [(0.2, 2, "resources.gpus=0.25"), (0.1, 30, "resources.gpus=0.5"), (0.9, 2, ""), (0.1, 50, "")],
)
def test_sharing_is_advised_where_time_and_memory_allow(drive, utilisation, peak, advice):
    driver = drive()
    for held in (1, peak, 1):
        spend(driver, GpuUse(utilisation, held * GIB, 80 * GIB))
    text = summary(driver.journal.folder, driver.state)
    assert f"{utilisation:.0%} utilised, and a trial held up to {peak} GiB of 80 GiB" in text
    assert text.partition("isolation=shared ")[2].partition("\n")[0] == advice


@pytest.mark.parametrize(
    ("pids", "shared", "peak"), [({7}, True, 3), ({9}, False, 8), ({9}, True, 0)]
)
def test_a_trials_memory_is_its_processes_or_else_its_own_gpus(monkeypatch, pids, shared, peak):
    users = [SimpleNamespace(pid=7, usedGpuMemory=3), SimpleNamespace(pid=8, usedGpuMemory=5)]
    rates = iter([SimpleNamespace(gpu=20), SimpleNamespace(gpu=40)])
    memory = SimpleNamespace(used=8, total=80)
    monkeypatch.setattr(gpu_meter, "_handle", lambda name: name)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: memory)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: users)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: next(rates))
    meter = gpu_meter.GpuMeter(["0"], shared)
    meter.sample(pids), meter.sample(pids)
    assert meter.use() == GpuUse(0.3, peak, 80)
