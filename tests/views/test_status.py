import json
import subprocess
import sys

import pytest

from support.sweeps import recording
from sweep.errors import UsageError
from sweep.views import commands
from sweep.views.summary import summary


def status_json(capsys, folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert commands.status([str(folder), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=refuse)


def test_json_has_the_contracts_fields(tmp_path, capsys):
    with recording(tmp_path) as sweep:
        start = sweep.now
        sweep.trial([0.5, 0.1, 0.9], {"x": 0.25}, checkpoints=True)
        sweep.trial([0.4, 0.3, 0.3])
        sweep.trial([0.01, None], status="diverged", cause="val/loss is NaN")
        sweep.stop()
    status = status_json(capsys, tmp_path)
    first, _, diverged = status["trials"]
    assert status["state"] == "finished"
    assert status["best"] == {
        "number": 0,
        "score": 0.1,
        "step": 2,
        "params": {"x": 0.25},
        "checkpoint": str(tmp_path / "trials/0000/checkpoints/step-2.0"),
    }
    assert (first["number"], first["status"], first["score"]) == (0, "completed", 0.1)
    assert first["reports"][1] == {"step": 2, "metrics": {"val/loss": 0.1}}
    (attempt,) = first["attempts"]
    assert (attempt["started"], attempt["ended"]) == (start, start + 30)
    assert attempt["workers"][0].items() >= {"rank": 0, "node": "id-node-a"}.items()
    assert attempt["workers"][0]["gpus"] == ["0"]
    assert diverged["reports"][1]["metrics"] == {"val/loss": None}
    assert diverged["cause"] == "val/loss is NaN"
    assert diverged["log"] == str(tmp_path / "trials/0002/output.log")


def test_json_follows_a_sweep_from_empty_to_killed(tmp_path, capsys):
    with recording(tmp_path) as sweep:
        status = status_json(capsys, tmp_path)
        assert (status["state"], status["best"], status["trials"]) == ("running", None, [])
        sweep.start()
        assert status_json(capsys, tmp_path)["trials"][0]["attempts"][0]["ended"] is None
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('{"event":"rep')
    status = status_json(capsys, tmp_path)
    assert (status["state"], status["trials"][0]["status"]) == ("interrupted", "interrupted")


def test_text_lists_leaders_and_failures_and_all_on_request(tmp_path, capsys):
    with recording(tmp_path, sweep={"direction": "max"}) as sweep:
        for index in range(12):
            sweep.trial([index], {"x": index / 100})
        sweep.trial([99], status="failed", cause="Boom\x1b[2J")
    commands.status([str(tmp_path)])
    text = capsys.readouterr().out
    assert "Best: trial 11, val/loss 11 at step 1" in text
    assert text.index("x=0.11") < text.index("x=0.02")
    assert "x=0.01" not in text and "2 more trials" in text
    assert f"Trial 12 failed: Boom\\x1b[2J\n  log: {tmp_path}/trials/0012/output.log" in text
    assert f"python -m sweep resume {tmp_path}" in text
    commands.status([str(tmp_path), "--all"])
    assert "x=0.01" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--watch"]])
def test_a_folder_without_a_sweep_is_refused(tmp_path, flags):
    with pytest.raises(UsageError, match="no sweep"):
        commands.status([str(tmp_path), *flags])


def test_status_loads_nothing_heavy(tmp_path):
    with recording(tmp_path) as sweep:
        sweep.trial([1])
    script = "import sys; from sweep.views.commands import status; status(sys.argv[1:])"
    command = [sys.executable, "-c", f"{script}; print(*sys.modules)", str(tmp_path)]
    loaded = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert "sweep.views.status" in loaded
    assert not loaded & {"ray", "torch", "numpy", "hydra", "optuna", "pyarrow", "rich.console"}


@pytest.mark.parametrize("ending", ["finished", "interrupted"])
def test_watch_shows_new_trials_and_ends_with_the_driver(tmp_path, ending):
    with recording(tmp_path) as sweep:
        command = [sys.executable, "-m", "sweep", "status", str(tmp_path), "--watch"]
        watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert watcher.stdout.readline().startswith("Sweep running")
        sweep.trial([0.5])
        assert any(line.startswith("Trial 0 completed") for line in watcher.stdout)
        if ending == "finished":
            sweep.stop()
    with watcher:
        assert f"Sweep {ending}" in watcher.stdout.read()
    assert watcher.returncode == 0


def test_summary_names_the_winner_its_config_and_its_checkpoint(tmp_path):
    with recording(tmp_path) as sweep:
        assert "No trial has a score" in summary(sweep.folder, sweep.state)
        sweep.trial([0.5, 0.1, 0.9], {"x": 0.123456789}, checkpoints=True)
        sweep.stop("interrupted")
    text = summary(sweep.folder, sweep.state)
    assert "Best: trial 0, val/loss 0.1 at step 2" in text
    assert "x=0.123456789" in text
    assert f"{tmp_path}/trials/0000/config.yaml" in text
    assert f"{tmp_path}/trials/0000/checkpoints/step-2.0" in text
    assert text.endswith(f"python -m sweep resume {tmp_path}")
