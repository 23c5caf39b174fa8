"""An interrupted program finds its own files again, and its steps are counted once."""

import pytest

import sweep
from support.s3 import serve
from sweep.trial.going_on import steps_done
from sweep.trial.messages import Earlier

SHELL = """#!/bin/bash
    curve=(0.5 0.1 0.4 0.6 0.7); first=0
    {}
    for ((epoch = first; epoch < 5; epoch++)); do
        mkdir -p saves/$epoch; echo $((epoch + 1)) > saves/$epoch/n; echo $((epoch + 1)) > last
        echo loss ${{curve[epoch]}}; echo $epoch >> {outside}/trained
        if [ $epoch = 2 ] && [ ! -e {outside}/killed ]; then
            touch {outside}/killed
            until grep -q '"step":3' {sweep}; do :; done
            kill -9 $PPID $$
        fi
    done
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "setting", "trained"),
    [
        ("test -e last && first=$(cat last)", "[]", 5),
        ('test "$2" = --from && first=$(cat $3/n)', "[--from,saves/*]", 5),
        ("", "[]", 8),
        ("mkdir saves || exit 1", "[]", 8),
        ('test "$2" = --from && exit 1', "[--from]", 8),
    ],
)
def test_a_command_goes_on_or_starts_again(launch, start, setting, trained):
    script = SHELL.format(start, outside=launch.outside, sweep=launch.dir / "journal.jsonl")
    launch.script(script, "+x=choice(1)", f"sweep.resume_args={setting}")
    [trial] = sweep.load(launch.dir).trials
    assert [report.metrics["score"] for report in trial.reports] == [0.5, 0.1, 0.4, 0.6, 0.7]
    assert len((launch.outside / "trained").read_text().split()) == trained
    assert launch.files(0)["last"] == b"5\n" and launch.contents() == launch.before


TASK = """
    import os, pathlib, signal, sweep

    def fit(cfg):
        saved = pathlib.Path("runs/latest")
        saved.parent.mkdir(exist_ok=True)
        first = int(saved.read_text()) if saved.exists() else 0
        for epoch in range(first, 4):
            saved.with_suffix(".new").write_text(str(epoch + 1))
            saved.with_suffix(".new").replace(saved)
            sweep.report({"val/loss": 10 * bool(first) + epoch})
            if epoch == 1 and not first:
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_so_does_a_task_in_a_bucket(launch):
    with serve() as s3, s3.environment():
        launch.dir = s3.url("own")
        launch.write({"app.py": TASK})
        launch.command("task=app.fit", "+x=choice(1)", f"sweep.dir={launch.dir}", ray=False)
        [trial] = sweep.load(launch.dir).trials
        assert [report.metrics["val/loss"] for report in trial.reports] == [0, 1, 12, 13]
        launch.here("best", launch.dir, "--to", launch.outside)
    assert (launch.outside / "runs/latest").read_text() == "4"


@pytest.mark.parametrize(
    ("saved", "value", "progress", "done"),
    [
        (0, 0.9, None, 0),  # nothing was read
        (50, 0.9, None, 0),  # only a cache from before training
        (250, 0.9, None, 4),
        (250, 0.3, None, 2),  # it repeats step 3
        (250, 0.2, None, 1),  # it evaluates what it has loaded
        (399, 0.1, None, 4),  # a value from before the save is chance
        (0, 0.9, 0.3, 2),
        (399, 0.9, 0.1, 0),
    ],
)
def test_which_reports_stand(saved, value, progress, done):
    reports = [Earlier(step, 100 * step, step / 10, step / 10) for step in range(1, 5)]
    assert steps_done(reports, saved, value, progress) == done
