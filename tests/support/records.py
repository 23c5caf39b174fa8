"""Events for tests of the record."""

from sweep.record import events as ev


def started(time=0.0, **changes):
    fields = {
        "job": {},
        "metric": "loss",
        "direction": "min",
        "trials": 20,
        "max_time": None,
        "keep_best": 3,
        "mode": "single",
        "isolation": "gpu",
        "searcher": "random",
        "pruner": {"name": "none", "grace": 1, "factor": 3, "max_steps": None},
        "host": "here",
        "pid": 1,
        "command": ["sweep"],
        "versions": {},
        "git_commit": None,
    }
    return ev.DriverStarted(time=time, **{**fields, **changes})


def begun(trial, time=1.0):
    return [
        ev.TrialCreated(time=time, trial=trial, params={"x": trial}, seed=trial),
        ev.AttemptStarted(time=time, trial=trial, step=0, workers=[ev.Worker(0, "node", [])]),
    ]


def reported(trial, step, loss, checkpoint=None, time=2.0):
    metrics = {"loss": loss}
    return ev.Reported(time=time, trial=trial, step=step, metrics=metrics, checkpoint=checkpoint)
