"""`gs://`, against an emulator. The long tests hold it to all that other storage promises."""

import os

import pytest

from support.gcs import VARIABLE
from support.project import Project
from support.s3 import S3Server, flaky
from sweep.errors import UsageError
from sweep.record import bucket as bucket_module
from sweep.record.journal import load_state
from sweep.record.location import open_folder

pytestmark = pytest.mark.slow


@pytest.fixture
def store(google, gcs_server, monkeypatch):
    monkeypatch.setattr(bucket_module, "_stores", {})
    with flaky(S3Server({VARIABLE: gcs_server}), VARIABLE) as proxy, proxy.environment():
        yield proxy


def test_a_sweep_runs_grows_and_keeps_only_the_checkpoints_that_it_needs(google, tmp_path):
    project = Project(tmp_path, sweep={"trials": 1, "keep_best": 1, "dir": google.location})
    project.run(ray=False)
    project.command("resume", google.location, "sweep.trials=2", ray=False)
    state = load_state(google)
    assert [trial.status for trial in state.trials] == ["completed"] * 2
    kept = {os.path.dirname(path) for path in google.files("trials") if "/checkpoints/" in path}
    assert kept == {state.best.best_report.checkpoint}


@pytest.mark.parametrize("size", [0, 3, 4, 9])
def test_an_object_is_read_in_pieces(google, monkeypatch, size):
    monkeypatch.setattr(bucket_module, "_PIECE", 4)
    google.write_bytes("weights", bytes(range(size)))
    assert google.read_bytes("weights") == bytes(range(size))


@pytest.mark.parametrize("how", [429, "reset"])
def test_an_upload_outlasts_an_outage(google, store, how):
    google.expect_answers()
    outage = store.fail(methods="PUT", how=how, times=3)
    google.write_bytes("weights", data := os.urandom(2**20))
    assert (outage.hits, google.read_bytes("weights")) == (3, data)


def test_a_refused_upload_and_a_missing_bucket_are_explained(google, store):
    store.fail(methods="PUT", how=403, times=1)
    with pytest.raises(UsageError, match="GOOGLE_APPLICATION_CREDENTIALS"):
        google.write_bytes("weights", bytes(21 * 2**20))
    assert not google.exists("weights")
    with pytest.raises(UsageError, match="buckets create gs://absent"):
        open_folder("gs://absent/a").touch("file")
