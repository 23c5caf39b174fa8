"""Where the slots' time went, and what NVML showed."""

import pytest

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
