import socket

import pytest

from support.records import begun, reported, started
from sweep.errors import SweepError, UsageError
from sweep.record import segments
from sweep.record.folder import Folder
from sweep.record.journal import Follower, Journal, load_state
from sweep.record.location import open_folder


def test_the_number_of_segments_stays_small(disk, monkeypatch):
    monkeypatch.setattr(segments, "MERGE", 3)
    monkeypatch.setattr(segments, "FULL", 100)
    writer, written = segments.SegmentWriter(disk, b"start", []), b"start"
    for number in range(80):
        writer.append(b"%04d" % number)
        written += b"%04d" % number
        assert b"".join(segments.read(disk, number)) == written[number:]
    writer.close()
    sizes = [segment.end - segment.start for segment in segments.current(disk)]
    assert sizes == [5, 108, 108, 36, 36, 12, 12, 4, 4]


@pytest.mark.slow
def test_merging_is_invisible_to_readers_and_a_new_driver_leaves_one_object(bucket):
    follower, seen = Follower(bucket), []
    events = [started(), *begun(0), *(reported(0, step, 1 / step) for step in range(1, 18))]
    with Journal(bucket) as journal:
        for index, event in enumerate(events):
            journal.append(event)
            if index % 7 == 0:
                seen += follower.poll()
    assert seen + follower.poll() == events
    assert len(bucket.list("journal")) == 6
    with Journal(bucket) as journal:
        assert journal.state.best.score == 1 / 17
    assert len(bucket.list("journal")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["removed", "shortened", "changed"])
def test_a_damaged_object_is_reported_and_nothing_is_overwritten(bucket, harm):
    with Journal(bucket) as journal:
        for event in [started(), *begun(0)]:
            journal.append(event)
    victim = segments.current(bucket)[2]
    data = bucket.read_bytes(victim.path)
    if harm == "removed":
        bucket.remove(victim.path)
    else:
        bucket.write_bytes(victim.path, data[:-9] if harm == "shortened" else data.upper())
    before = bucket.files("journal")
    with pytest.raises(SweepError, match=rf"(?s)(?=.*damaged).*{victim.start}"), Journal(bucket):
        pass
    assert bucket.files("journal") == before


@pytest.mark.slow
def test_a_sweep_can_be_copied_to_a_bucket_and_back(bucket, disk, tmp_path):
    with Journal(disk) as journal:
        journal.append(started(), *begun(0))
    bucket.put(disk.location, "")
    with Journal(bucket) as journal:
        journal.append(started(), *begun(1))
    back = Folder(bucket.fetch("", tmp_path / "back"))
    with Journal(back) as journal:
        journal.append(started(), *begun(2))
    assert len(load_state(back).trials) == 3
    assert back.files("") == ["journal.jsonl"]


@pytest.mark.slow
def test_a_missing_bucket_is_named(s3):
    with pytest.raises(UsageError, match="no bucket absent"), Journal(open_folder("s3://absent/a")):
        pass


@pytest.mark.slow
def test_an_outage_is_named_and_loses_nothing(bucket, monkeypatch):
    with Journal(bucket) as journal, socket.socket() as closed:
        journal.append(started())
        closed.bind(("127.0.0.1", 0))
        with monkeypatch.context() as patch, pytest.raises(SweepError, match="can be reached"):
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
            journal.append(*begun(0))
        assert load_state(bucket) == journal.state
