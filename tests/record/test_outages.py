import errno
import io
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.project import Project, finish, read_until
from support.records import begun, reported, started
from support.s3 import flaky
from sweep.errors import SweepError, UsageError
from sweep.record import bucket as bucket_module
from sweep.record import lock, outage
from sweep.record.journal import Journal, load_state
from sweep.trial.workspace import Workspace

pytestmark = pytest.mark.slow
NOTICE = "The store is not answering. Trying for up to 10 minutes."


@pytest.fixture
def s3(server, monkeypatch):
    monkeypatch.setattr(bucket_module, "_stores", {})
    monkeypatch.setattr(outage, "BRIEF", 0.0)
    monkeypatch.setattr(outage, "_FIRST_PAUSE", 0.002)
    with flaky(server) as store, store.environment():
        yield store


@pytest.fixture
def journal(bucket):
    with Journal(bucket, lease=3600) as journal:  # whose heartbeat stays out of the way
        journal.append(started(), *begun(0))
        yield journal


@pytest.mark.parametrize("how", [500, 502, 503, 429, "reset", "unanswered"])
def test_an_append_is_repeated_and_counts_once(s3, bucket, journal, capsys, how):
    s3.fail(methods="PUT", how=how, times=5)
    journal.append(reported(0, 1, 0.5))
    assert len(journal.state.trials[0].reports) == 1
    assert load_state(bucket) == journal.state
    said = capsys.readouterr().err
    assert (said.count(NOTICE), said.count("answers again")) == (1, 1)


def test_every_kind_of_request_is_repeated(s3, bucket, tmp_path):
    (tmp_path / "source/empty").mkdir(parents=True)
    (tmp_path / "source/weights").write_bytes(b"0123456789")
    bucket.expect_answers()
    steps = [
        ("PUT", 503, "empty", lambda: bucket.put(tmp_path / "source", "saved"), None),
        ("HEAD", 503, "", lambda: bucket.exists("saved/weights"), True),
        ("GET", 503, "", lambda: bucket.size("saved"), (1, 10)),
        ("GET", "cut", "", lambda: bucket.fetch("saved/weights", tmp_path).stat().st_size, 10),
        ("POST", 503, "", lambda: bucket.remove("saved") or bucket.files(""), []),
    ]
    for methods, how, path, step, expected in steps:
        failing = s3.fail(methods=methods, how=how, path=path, times=3)
        assert (step(), failing.hits) == (expected, 3)


@pytest.mark.parametrize("how", [502, "reset"])
def test_a_store_that_never_answered_is_not_waited_for(s3, bucket, how):
    failing = s3.fail(how=how, times=2)
    with pytest.raises(SweepError, match=r"(?s)^Cannot read.*AWS_ENDPOINT_URL"):
        bucket.list()
    assert failing.hits == 1


def test_a_first_request_that_is_throttled_without_a_word_is_repeated(s3, bucket):
    s3.fail(methods="HEAD", times=2)
    assert not bucket.exists("journal.jsonl")


def test_a_trial_that_starts_during_an_outage_waits(s3, bucket):
    work = SimpleNamespace(location=bucket.location, probe=False, number=0, key=0, attempt=1)
    failing, workspace = s3.fail(how="reset", times=3), Workspace(work)
    workspace.open(rank=0)
    workspace.close()
    assert failing.hits == 3


def test_a_refusal_is_not_repeated(s3, bucket, journal):
    s3.fail(how=403, times=1)
    with pytest.raises(UsageError, match="credentials"):
        journal.append(reported(0, 1, 0.5))


def test_patience_ends_once_and_a_write_in_doubt_is_never_contradicted(
    s3, bucket, journal, monkeypatch
):
    monkeypatch.setattr(outage, "PATIENCE", 0.05)
    failing = s3.fail(methods="PUT", how="unanswered")
    with pytest.raises(SweepError, match=r"(?s)Gave up after.*can be reached"):
        journal.append(reported(0, 1, 0.5))
    hits = failing.hits
    with pytest.raises(SweepError, match="Gave up after"):
        bucket.touch("log")
    assert failing.hits == hits + 1
    failing.end()
    with pytest.raises(SweepError, match="earlier write"):
        journal.append(reported(0, 1, 0.25))
    assert load_state(bucket).trials[0].reports[0].metrics == reported(0, 1, 0.5).metrics


def test_an_append_costs_two_requests(s3, journal):
    s3.requests.clear()
    journal.append(reported(0, 1, 0.5))
    assert [method for method, _ in s3.requests] == ["PUT", "HEAD"]


def test_a_lock_not_seen_lately_is_checked_before_the_write(bucket, journal):
    bucket.remove("")
    journal._lock._confirmed -= 3600
    with pytest.raises(SweepError, match="lost its lock"):
        journal.append(reported(0, 1, 0.5))
    assert bucket.files("") == []


def test_an_upload_that_loses_a_part_leaves_no_object(s3, bucket, monkeypatch):
    monkeypatch.setattr(bucket_module, "_PIECE", 2**22)
    s3.fail(path="partNumber=2", how=403, times=1)
    with pytest.raises(UsageError):
        bucket.write_bytes("weights", bytes(21 * 2**20))
    assert not bucket.exists("weights")


def test_an_upload_whose_source_fails_leaves_no_object(bucket, monkeypatch):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() == 4:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(4)

    monkeypatch.setattr(bucket_module, "open", lambda *_: Failing(b"01234567"), raising=False)
    with pytest.raises(SweepError, match="Input/output error"):
        bucket.put("source", "weights")
    assert not bucket.exists("weights")


def test_a_driver_that_an_outage_silences_keeps_its_lock(s3, bucket, monkeypatch):
    with Journal(bucket, lease=1.5) as first, ThreadPoolExecutor(1) as pool:
        first.append(started())
        monkeypatch.setattr(lock, "_machine", lambda: "elsewhere")
        failing = s3.fail(methods="PUT", path=r"\.beat")
        failing.wait()
        others = s3.fail(methods="PUT")
        second = pool.submit(Journal(bucket, lambda text: None).__enter__)
        failing.wait(hits=12)  # a lease is eight beats
        others.end()
        failing.end()
        with pytest.raises(UsageError, match="Another driver"):
            second.result()
        first.append(*begun(0))


def test_a_claim_that_could_not_be_removed_does_not_lock_its_own_process_out(s3, bucket):
    with Journal(bucket):
        failing = s3.fail(methods="DELETE")
    failing.end()
    assert len(bucket.list(".lock")) == 2
    with Journal(bucket, pytest.fail):
        pass


def test_a_sweep_lives_through_outages(s3, bucket, tmp_path):
    # In a process of its own: a fork server that other tests share lacks this endpoint.
    project = Project(tmp_path, steps=2, sweep={"trials": 1, "dir": bucket.location})
    failing = [
        s3.fail(methods="PUT", path=r"journal/.*-0*[1-9]\d*-", times=6),
        s3.fail(methods="PUT", path="checkpoints/step-2", times=6),
    ]
    with project.started(*project.arguments(), ray=False) as driver:
        output = finish(driver)
    assert [each.hits for each in failing] == [6, 6]
    best = load_state(bucket).best
    assert (best.status, len(best.reports)) == ("completed", 2), output


def test_a_signal_ends_the_wait(s3, bucket, tmp_path):
    project = Project(tmp_path, sweep={"trials": 1, "dir": bucket.location})
    s3.fail(methods="PUT", path=r"journal/.*-0*[1-9]\d*-")
    with project.started(*project.arguments(), ray=False) as driver:
        read_until(driver, NOTICE)
        s3.fail()
        driver.send_signal(signal.SIGTERM)
        output = finish(driver, 75)
    assert f"Stopped by SIGTERM while {bucket} was not answering" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("size", [10, 10_000])  # pyarrow needs room for the error's text, too
@pytest.mark.parametrize("then", [None, b"short", b"long" * 5000], ids=["gone", "short", "long"])
def test_a_file_that_goes_or_changes_during_a_read_is_no_outage(
    s3, bucket, monkeypatch, size, then
):
    monkeypatch.setattr(outage, "PATIENCE", 10.0)
    bucket.write_bytes("claim", b"x" * size)
    held = s3.fail(methods="GET", path="/claim$")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(bucket.read_bytes, "claim")
        held.wait()
        if then:
            bucket.write_bytes("claim", then)
            held.wait(held.hits + 1)  # the try that knew the old size
            held.end()
            assert reading.result() == then
        else:
            bucket.remove("claim")
            held.end()
            assert isinstance(reading.exception(), FileNotFoundError)


@pytest.mark.parametrize("size", [0, 3, 4, 5, 12])
def test_a_file_read_in_pieces_is_whole(s3, bucket, monkeypatch, size):
    bucket.write_bytes("weights", bytes(range(size)))
    monkeypatch.setattr(bucket_module, "_PIECE", 4)
    assert bucket.read_bytes("weights") == bytes(range(size))
