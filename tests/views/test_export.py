import csv
import io

import optuna
import pyarrow.parquet as pq
import pytest

from support.s3 import s3_server
from support.sweeps import recording
from sweep.views import commands

SPACE = {"x": "interval(-1, 1)", "name": ["=1+1", "-2", "@a", "-b"], "any": [1, True, None, [1, 2]]}


def record(location):
    with recording(location, space=SPACE, sweep={"direction": "max"}) as sweep:
        sweep.trial([-0.5, -0.1, -0.9], {"x": -0.5, "name": "=1+1", "any": True}, checkpoints=True)
        sweep.trial([-2], {"x": 0.5, "name": "-2", "any": [1, 2]}, "pruned")
        sweep.trial([5, None], {"x": 0.0, "name": "@a", "any": None}, "diverged", '+cmd,"\n|')
        sweep.start({"x": 1.0, "name": "-b", "any": 1})
    return sweep.folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    record(folder)
    for _ in range(2):  # the second replaces the first
        assert commands.export([str(folder)]) == 0
    return folder / "export"


def test_csv_defuses_formulas_and_leaves_numbers(exported):
    with (exported / "trials.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["param.name"] for row in rows] == ["'=1+1", "-2", "'@a", "'-b"]
    assert rows[2]["cause"] == "'+cmd,\"\n|"
    assert (rows[0]["score"], rows[0]["param.x"], rows[0]["best_step"]) == ("-0.1", "-0.5", "2")
    assert [row["rank"] for row in rows] == ["1", "2", "", ""]
    assert rows[0]["checkpoint"].endswith("step-2.0")


def test_parquet_keeps_values_and_types(exported):
    trials = pq.read_table(exported / "trials.parquet").to_pydict()
    assert trials["param.name"] == ["=1+1", "-2", "@a", "-b"]
    assert trials["param.x"] == [-0.5, 0.5, 0.0, 1.0]
    assert trials["param.any"] == ["true", "[1, 2]", "null", "1"]
    reports = pq.read_table(exported / "reports.parquet").to_pydict()
    assert reports["trial"] == [0, 0, 0, 1, 2, 2]
    assert reports["metric.val/loss"] == [-0.5, -0.1, -0.9, -2, 5, None]


def test_optuna_loads_the_same_trials_and_winner(exported):
    backend = optuna.storages.journal.JournalFileBackend(str(exported / "optuna-journal.log"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert [t.state.name for t in study.trials] == ["COMPLETE", "PRUNED", "FAIL", "RUNNING"]
    assert study.direction.name == "MAXIMIZE"
    assert study.best_params == {"x": -0.5, "name": "=1+1", "any": "true"}
    assert study.best_trial.intermediate_values == {1: -0.5, 2: -0.1, 3: -0.9}
    assert study.best_trial.duration.total_seconds() == 30


def test_one_format_elsewhere_and_a_sweep_without_trials(tmp_path, capsys):
    with recording(tmp_path / "sweep") as sweep:
        commands.export([sweep.folder.location, "--format", "csv", "--out", str(tmp_path / "out")])
        written = capsys.readouterr().out.split()
        assert written == [str(tmp_path / "out" / name) for name in ("trials.csv", "reports.csv")]
        commands.export([sweep.folder.location])
    assert pq.read_table(tmp_path / "sweep/export/trials.parquet").num_rows == 0


@pytest.mark.slow
def test_every_command_works_on_a_bucket(capsys):
    with s3_server() as server:
        folder = record(server.url("views"))
        assert not folder.is_local
        for command in commands.status, commands.report, commands.export:
            assert command([folder.location]) == 0
        capsys.readouterr()
        commands.best([folder.location, "--checkpoint"])
        assert capsys.readouterr().out.strip() == folder.uri("trials/0000/checkpoints/step-2.0")
        assert pq.read_table(io.BytesIO(folder.read_bytes("export/trials.parquet"))).num_rows == 4
        assert b"trial 0</a> at step 2" in folder.read_bytes("report.html")
