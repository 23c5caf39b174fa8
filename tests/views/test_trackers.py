import json
import math
import queue
import socket
import subprocess
import sys

import psutil
import pytest

from support.sweeps import recording
from sweep.errors import UsageError
from sweep.record.journal import Follower
from sweep.views import commands
from sweep.views.trackers import Trackers, check_tracker
from sweep.views.trackers.feed import Feed


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch, tmp_path):
    for name, value in {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        "HOME": str(tmp_path),
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def read_tensorboard(directory):
    """By name: a run's parameters, its (step, loss) points and its best loss."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.plugins.hparams import metadata

    for run in directory.glob("trial-*"):
        params, points = {}, {}
        for file in run.iterdir():
            for event in LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    points.setdefault(value.tag, []).append((event.step, value.simple_value))
                    if value.tag == metadata.SESSION_START_INFO_TAG:
                        content = value.metadata.plugin_data.content
                        start = metadata.parse_session_start_info_plugin_data(content)
                        params = {key: x.number_value for key, x in start.hparams.items()}
        yield run.name, params, points["val/loss"], points["best/val/loss"][-1][1]


def read_mlflow(directory):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    for run in client.search_runs([each.experiment_id for each in client.search_experiments()]):
        history = client.get_metric_history(run.info.run_id, "val/loss")
        params = {key: float(value) for key, value in run.data.params.items()}
        points = sorted((point.step, point.value) for point in history)
        yield run.info.run_name, params, points, run.data.metrics["best/val/loss"]


def read_wandb(directory):
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    for file in directory.glob("wandb/offline-run-*/*.wandb"):
        # A header of 7 bytes; then each record, after its checksum, length and kind.
        data, records = file.read_bytes()[7:], []
        while data:
            end = 7 + int.from_bytes(data[4:6], "little")
            records.append(Record.FromString(data[7:end]))
            data = data[end:]
        run = next(record.run for record in records if record.HasField("run"))
        rows = [values(record.history.item) for record in records if record.HasField("history")]
        summary = values(item for record in records for item in record.summary.update)
        points = [(row["_step"], float(row["val/loss"])) for row in rows]
        params = {"x": values(run.config.update)["x"]}
        yield run.display_name, params, points, summary["best/val/loss"]


READERS = {"tensorboard": read_tensorboard, "mlflow": read_mlflow, "wandb": read_wandb}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "repeated"), [("tensorboard", 4), ("mlflow", 5), ("wandb", 4)])
def test_one_run_a_trial_goes_on_after_a_resume_and_a_move(tmp_path, name, repeated):
    pytest.importorskip(name)
    options, notices = {"name": name, "wait": 500}, []
    with recording(tmp_path / "a") as sweep, Trackers(sweep.folder, options, notices.append):
        sweep.trial([3, 1, None], {"x": 0.25}, "diverged")
        sweep.start({"x": 0.75})
        sweep.report(1, 1, 6, checkpoint=True)
        sweep.report(1, 2, 5)
    directory = (tmp_path / "a").rename(tmp_path / "b") / "trackers" / name
    (directory / "sent.json").unlink()  # as after a kill between sending and noting it
    with recording(tmp_path / "b") as sweep, Trackers(sweep.folder, options, notices.append):
        sweep.attempt(1, 1)
        sweep.report(1, 2, 4)
        sweep.report(1, 3, 2)
        sweep.end(1)
    assert notices == []
    first, second = sorted(READERS[name](directory), key=lambda run: run[0])
    assert second == ("trial-0001", {"x": 0.75}, [(1, 6), (2, repeated), (3, 2)], 2)
    assert first[:2] == ("trial-0000", {"x": 0.25}) and first[3] == 1
    assert first[2][:2] == [(1, 3), (2, 1)] and len(first[2]) == 3 and math.isnan(first[2][2][1])


@pytest.mark.slow
def test_a_paused_trial_says_so_and_goes_on_in_its_run(tmp_path):
    mlflow, directory = pytest.importorskip("mlflow"), tmp_path / "trackers/mlflow"
    directory.mkdir(parents=True)
    with recording(tmp_path) as sweep:
        follower = Follower(sweep.folder)
        follower.poll()
        feed = Feed(sweep.folder, {"name": "mlflow"}, follower.state)

        def send():
            feed.note(follower.poll())
            feed.send(follower.state, closing=False)
            client = mlflow.MlflowClient(f"sqlite:///{directory}/mlflow.db")
            [run] = client.search_runs([each.experiment_id for each in client.search_experiments()])
            return run.info.status, run.data.tags["sweep.status"]

        sweep.report(sweep.start(), 1, 9, checkpoint=True)
        sweep.pause(0)
        assert send() == ("SCHEDULED", "paused")
        sweep.attempt(0, 1)
        sweep.report(0, 2, 7)
        assert send() == ("RUNNING", "running")
        sweep.end(0)
        assert send() == ("FINISHED", "completed")
    assert next(read_mlflow(directory))[2] == [(1, 9), (2, 7)]


@pytest.mark.slow
def test_points_arrive_while_a_trial_runs_and_whole_runs_are_left_alone(tmp_path):
    pytest.importorskip("tensorboard")
    directory = tmp_path / "trackers/tensorboard"
    directory.mkdir(parents=True)
    with recording(tmp_path) as sweep:
        follower = Follower(sweep.folder)
        follower.poll()
        feed = Feed(sweep.folder, {"name": "tensorboard"}, follower.state)

        def send():
            feed.note(follower.poll())
            feed.send(follower.state, closing=False)
            (file,) = directory.glob("trial-0000/*")
            return file, file.stat().st_size

        sweep.report(sweep.start(), 1, 9)
        file, size = send()
        sweep.report(0, 2, 8)
        assert send() > (file, size) and file.exists()
        sweep.attempt(0, 1)
        sweep.report(0, 2, 7)
        sweep.end(0)
        whole = send()
        feed = Feed(sweep.folder, {"name": "tensorboard"}, follower.state)
        assert send() == whole
    assert next(read_tensorboard(directory))[2] == [(1, 9), (2, 7)]


@pytest.mark.slow
def test_a_tracker_that_fails_is_a_notice_and_can_catch_up(tmp_path):
    pytest.importorskip("tensorboard")
    obstacle = tmp_path / "trackers/tensorboard/trial-0000"
    notices = queue.Queue()
    with recording(tmp_path, tracker="tensorboard") as sweep:
        sweep.folder.write_bytes("trackers/tensorboard/trial-0000", b"not a folder")
        with Trackers(sweep.folder, sweep.job.settings.tracker, notices.put):
            sweep.trial([2])
            assert "Tracker tensorboard failed" in notices.get(timeout=300)
            sweep.trial([1])
    assert f"export {tmp_path} --track" in notices.get_nowait()
    assert (obstacle.parent / "trial-0001").is_dir()
    obstacle.unlink()
    assert commands.export([str(tmp_path), "--track"]) == 0
    assert sorted(run[3] for run in read_tensorboard(obstacle.parent)) == [1, 2]


@pytest.mark.slow
def test_a_server_that_never_answers_does_not_hold_the_sweep(tmp_path):
    pytest.importorskip("mlflow")
    notices, before = [], set(psutil.Process().children())
    with socket.create_server(("127.0.0.1", 0)) as server, recording(tmp_path) as sweep:
        uri = f"http://127.0.0.1:{server.getsockname()[1]}"
        with Trackers(sweep.folder, {"name": "mlflow", "uri": uri, "wait": 0}, notices.append):
            sweep.trial([1])
            connection, _ = server.accept()
        connection.close()
    assert "may lack some results" in notices[0]
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_the_feed_dies_with_a_killed_driver(tmp_path):
    script = (
        "import sys, psutil; from sweep.record.folder import Folder\n"
        "from sweep.views.trackers import Trackers\n"
        "with Trackers(Folder(sys.argv[1]), {'name': 'tensorboard'}, print):\n"
        "    print(psutil.Process().children()[0].pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, str(tmp_path)], **pipes) as driver:
        feed = psutil.Process(int(driver.stdout.readline()))
        driver.kill()
    gone, _ = psutil.wait_procs([feed], timeout=60)
    assert gone or feed.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "tensorbord"}, "Did you mean tensorboard"),
        ({"name": "mlflow", "url": "x"}, "Did you mean uri"),
        ({"name": "wandb", "mode": "off"}, r"online\|offline"),
        ({"name": "wandb", "wait": "long"}, "number of seconds"),
        ({"name": "tensorboard", "dir": "s3://b/x"}, "on this machine"),
    ],
)
def test_bad_options_name_the_fix(options, message):
    with pytest.raises(UsageError, match=message):
        check_tracker(options)


def test_a_folder_named_like_the_library_is_not_the_library(tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="pip install wandb"):
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.delitem(sys.modules, "wandb", raising=False)
        check_tracker({"name": "wandb"})
