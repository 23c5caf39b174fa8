import threading

import pytest

import sweep
from support.sweeps import recording
from sweep.config.job import Job
from sweep.config.task import call_task
from sweep.driver import run as driver


def test_load(tmp_path):
    with recording(tmp_path) as record:
        record.trial([0.4, 0.3], {"x": 0.1})
        record.trial([0.5, 0.1, 0.9], {"x": 0.2}, checkpoints=True)
        record.trial([0.0], {"x": 0.3}, "failed", "KeyError: 1")
        record.stop()
    result = sweep.load(tmp_path)
    best = result.best
    assert (result.state, result.metric, result.direction) == ("finished", "val/loss", "min")
    assert (best.number, best.params, best.score, best.step) == (1, {"x": 0.2}, 0.1, 2)
    assert (tmp_path / best.checkpoint / "weights").read_text() == "2"
    assert [report.metrics["val/loss"] for report in best.reports] == [0.5, 0.1, 0.9]
    assert result.trials[2].cause == "KeyError: 1"
    assert result.to_dataframe()["param.x"].tolist() == [0.1, 0.2, 0.3]


def test_run_stores_a_closure_and_passes_ctrl_c_on(user, monkeypatch):
    jobs, offset = [], 10
    monkeypatch.setattr("sweep.driver.own_process._can_fork", lambda: False)
    monkeypatch.setattr(driver, "run_job", lambda job: jobs.append(job) or 130)
    with pytest.raises(KeyboardInterrupt):
        sweep.run(
            lambda cfg: cfg.model.x + offset,
            {"model.x": (1, 2)},
            dir=user.path / "here",
            trials=5,
            pruner="none",
            resources={"gpus": 0.5},
            overrides=["sweep.trials=6"],
        )
    job = Job.from_dict(jobs[0].to_dict())
    found = job.settings
    assert (job.dir, found.sweep.trials) == (str(user.path / "here"), 6)
    assert (found.pruner.name, found.resources.gpus) == ("none", 0.5)
    assert call_task(job, {"model.x": 2}, number=0, output_dir=user.path) == 12


def holding(thing):
    return lambda cfg: thing


@pytest.mark.parametrize(
    ("task", "arguments", "words"),
    [
        (len, {"trails": 3}, "Did you mean trials?"),
        (len, {"config": [1]}, "Pass a dict"),
        (len, {"config": {"a": object()}}, "build other objects in the task"),
        (len, {"config": {"a": 1}, "space": {"b": [1]}}, "b is not in the config"),
        (len, {"overrides": "a=1"}, "Pass a list"),
        (0.5, {}, "Pass the function itself"),
        (holding(threading.Lock()), {}, "cannot be sent"),
        (holding(bytes(2_000_000)), {}, "Save the data to a file"),
    ],
)
def test_bad_arguments(user, monkeypatch, task, arguments, words):
    monkeypatch.setattr("sweep.config.entry.MAX_PICKLE", 10**6)
    with pytest.raises(sweep.UsageError) as caught:
        sweep.run(task, **arguments)
    assert words in str(caught.value)
