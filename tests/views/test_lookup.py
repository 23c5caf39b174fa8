"""`logs` and `list`."""

import json
import shutil
import time
from pathlib import Path

import pytest

from support.s3 import s3_server
from support.sweeps import recording
from sweep.cli.main import main
from sweep.record import events as ev
from sweep.record.folder import log_path
from sweep.views.logs import log_lines

FORMATS = Path(__file__).parents[1] / "formats"


def rule(attempt, rank=0):
    return (
        f"======== sweep: trial 0, attempt {attempt}, seed 0, rank {rank} of 2 on vm, 0 steps done"
    )


def write(sweep, text, rank=0):
    path, folder = log_path(0, rank), sweep.folder
    before = folder.read_bytes(path) if folder.exists(path) else b""
    folder.write_bytes(path, before + (text if isinstance(text, bytes) else text.encode()))


@pytest.fixture
def run(capsys):
    def command(*argv, status=0):
        assert main([str(word) for word in argv]) == status
        out, err = capsys.readouterr()
        return err if status else out.splitlines()

    return command


@pytest.fixture
def retried(tmp_path):
    """Trial 0 had two ranks, and was killed in the middle of a line."""
    with recording(tmp_path) as sweep:
        sweep.add(ev.TrialCreated, trial=0, params={"x": 0.5}, seed=0)
        for attempt, words in (1, "cut off"), (2, "done\n"):
            workers = [ev.Worker(rank, "node", []) for rank in (0, 1)]
            sweep.add(ev.AttemptStarted, trial=0, step=0, workers=workers)
            for rank in 0, 1:
                write(sweep, f"{rule(attempt, rank)}\nrank {rank} {words}", rank)
            sweep.add(ev.AttemptEnded, trial=0)
    return tmp_path


def test_logs_by_rank_and_attempt(retried, run):
    assert run("logs", retried, 0) == [rule(1), "rank 0 cut off", rule(2), "rank 0 done"]
    assert run("logs", retried, 0, "--attempt", 1) == [rule(1), "rank 0 cut off"]
    assert run("logs", retried, 0, "--attempt", 2, "--rank", 1) == [rule(2, 1), "rank 1 done"]


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([1], "this sweep has 0 to 0"),
        ([-1], "no trial -1"),
        ([0, "--rank", 2], "--rank 0 to 1"),
        ([0, "--attempt", 0], "--attempt 1 to 2"),
        ([0, "--attempt", 3], "--attempt 1 to 2"),
    ],
)
def test_logs_names_what_there_is(retried, run, argv, words):
    assert words in run("logs", retried, *argv, status=2)


def test_a_log_cannot_steer_the_terminal(tmp_path, run):
    with recording(tmp_path) as sweep:
        sweep.start()
        write(sweep, b"\x1b[31mred\x1b[0m\n10%\r99%\r\n\x1b]0;title\x07 \xc2\x9b \xff\n")
    assert run("logs", tmp_path, 0) == ["red", "99%", "\\x1b]0;title\\x07 \\x9b \ufffd"]


def follows_through_a_retry(location):
    with recording(location) as sweep:
        sweep.start()
        lines = log_lines(sweep.folder, 0, follow=True)
        first = log_lines(sweep.folder, 0, attempt=1, follow=True)
        write(sweep, f"{rule(1)}\nhalf ".encode() + "é".encode()[:1])
        assert next(lines) == next(first) == rule(1)
        write(sweep, "é".encode()[1:] + b"\n")
        sweep.add(ev.AttemptEnded, trial=0, lost=True)
        assert next(lines) == "half é"
        assert list(first) == ["half é"]
        sweep.attempt(0, 0)
        write(sweep, f"{rule(2)}\n")
        sweep.add(ev.TrialEnded, trial=0, status="pruned")
        assert next(lines) == rule(2)
        write(sweep, "its last words")
        sweep.add(ev.AttemptEnded, trial=0)
        assert list(lines) == ["its last words"]


def test_following_lasts_until_the_trials_processes_are_gone(tmp_path):
    follows_through_a_retry(tmp_path)


def test_following_ends_when_the_driver_dies(tmp_path):
    with recording(tmp_path) as sweep:
        sweep.start()
        write(sweep, "one\n")
        lines = log_lines(sweep.folder, 0, follow=True)
        assert next(lines) == "one"
    assert list(lines) == []


def test_released_folders_are_read(run):
    lines = run("logs", FORMATS / "format-1-run", 1, "--attempt", 1, "-f")
    assert lines[1:3] == ["training step 1", "training step 2"]
    assert {"format-1", "format-1-plugin", "format-2"} < {
        r.split()[0] for r in run("list", FORMATS)
    }


def finished(location, score=0.25, **config):
    with recording(location, **config) as sweep:
        sweep.trial([score])
        sweep.trial([score + 1])
        sweep.stop()


def test_list_shows_each_sweep_in_the_usual_places(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    finished("multirun/2026-01-01/10-00-00")
    finished("multirun/2026-01-01/10-00-00/replays/seeds-1")
    shutil.copytree("multirun/2026-01-01/10-00-00", "sweeps/damaged")
    journal = Path("sweeps/damaged/journal.jsonl")
    journal.write_text(journal.read_text().replace("0.25", "0.35"))
    for name in "foreign/journal.jsonl", "notes/todo.txt":
        Path("sweeps", name).parent.mkdir()
        Path("sweeps", name).write_text("Dear diary\n")
    with recording("sweeps/killed") as sweep:
        sweep.start()
    with recording("sweeps/live"):
        monkeypatch.setattr(time, "time", lambda: 1.7e9 + 3 * 86_400)
        rows = {row.split()[0]: row.split()[1:] for row in run("list")[1:]}
    assert rows == {
        "multirun/2026-01-01/10-00-00": ["finished", "3d", "2/20", "0.25", "val/loss"],
        "sweeps/killed": ["interrupted", "3d", "0/20", "-"],
        "sweeps/live": ["running", "3d", "0/20", "-"],
        "sweeps/damaged": ["unreadable", "-", "-", "-"],
        "sweeps/foreign": ["unreadable", "-", "-", "-"],
    }
    found = {entry["name"]: entry for entry in json.loads("".join(run("list", "--json")))}
    assert "is damaged at line" in found["sweeps/damaged"]["cause"]
    assert found["multirun/2026-01-01/10-00-00"]["best"] == {"number": 0, "score": 0.25}


def test_list_fits_80_columns_and_keeps_names_harmless(tmp_path, run):
    metric = "validation/" + "very_long_" * 8 + "loss"
    finished(tmp_path / ("a" * 60 + "\x1b[2J"), -1.23456e-10, sweep={"metric": metric})
    lines = run("list", tmp_path)
    assert max(map(len, lines)) <= 80
    assert lines[1] == "a" * 60 + "\\x1b[2J"
    assert "-1.2346e-10 vali" in lines[2] and lines[2].endswith("loss")


def test_list_tells_an_empty_folder_from_none(tmp_path, run):
    assert run("list", tmp_path, "--json") == ["[]"]
    assert "There is no folder" in run("list", tmp_path / "typo", status=2)


@pytest.mark.slow
def test_in_a_bucket(run):
    with s3_server() as server:
        root = server.url("all")
        follows_through_a_retry(f"{root}/team/one")
        finished(f"{root}/two")
        finished(f"{root}/two/replays/seeds-1")
        rows = sorted(row.split()[:2] for row in run("list", root)[1:])
        assert rows == [["team/one", "interrupted"], ["two", "finished"]]
