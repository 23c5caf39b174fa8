import copy
import math
import os
import random
import re
import resource
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest

from support.records import begun, reported, started
from sweep.errors import SweepError, UsageError
from sweep.record import events as ev
from sweep.record import lines, storage
from sweep.record.folder import DiskFull, Folder
from sweep.record.journal import Follower, Journal, holds_sweep, load_state
from sweep.record.reader import Damaged
from sweep.record.state import SweepState


def write_random_sweep(folder, seed, appends):
    """Returns the journal's path, and the state at each length that it was acknowledged at."""
    rng, path = random.Random(seed), Path(folder.uri("journal.jsonl"))
    history = {}
    with Journal(folder) as journal:
        for time in map(float, range(appends)):
            running = [t for t in journal.state.trials if t.status == "running"]
            if time in (0, appends - 3):
                events = [started(time)]
            elif not running or rng.random() < 0.2:
                events = begun(len(journal.state.trials), time)
            else:
                trial = rng.choice(running)
                events = [reported(trial.number, len(trial.reports) + 1, rng.random(), time=time)]
                if rng.random() < 0.3:
                    events.append(ev.TrialEnded(time=time, trial=trial.number, status="pruned"))
            journal.append(*events)
            history[path.stat().st_size] = state = copy.deepcopy(journal.state)
            state.interrupt()
    return path, history


def test_cut_at_any_byte_it_opens_to_the_last_acknowledged_state(disk):
    path, history = write_random_sweep(disk, seed=0, appends=12)
    assert b'"more":true' in path.read_bytes()
    for cut in range(max(history), -1, -1):
        os.truncate(path, cut)
        notices = []
        if cut < min(history):
            assert not holds_sweep(disk)
            continue
        assert load_state(disk, notices.append) == history[max(n for n in history if n <= cut)]
        assert len(notices) == (cut not in history)


def test_a_driver_goes_on_after_a_cut(disk):
    path, history = write_random_sweep(disk, seed=1, appends=8)
    whole = path.read_bytes()
    for cut in [0, 10, len(lines.HEADER), *random.Random(1).sample(range(len(whole)), 10)]:
        path.write_bytes(whole[:cut])
        with Journal(disk, lambda text: None) as journal:
            journal.append(started(100.0))
        journal.state.interrupt()
        assert load_state(disk, pytest.fail) == journal.state
        kept = max((n for n in history if n <= cut), default=len(lines.HEADER))
        assert path.read_bytes().startswith(whole[:kept])


def test_any_changed_byte_is_reported_with_its_line(disk):
    path, _ = write_random_sweep(disk, seed=2, appends=6)
    whole = path.read_bytes()
    with open(path, "r+b", buffering=0) as file:
        for at in range(len(lines.HEADER), len(whole)):
            os.pwrite(file.fileno(), bytes([whole[at] ^ 1]), at)
            with pytest.raises(Damaged) as raised:
                load_state(disk)
            line, start = whole.count(b"\n", 0, at) + 1, whole.rfind(b"\n", 0, at) + 1
            assert f"line {line} (byte {start})" in str(raised.value)
            os.pwrite(file.fileno(), whole[at : at + 1], at)


@pytest.mark.parametrize(
    "harm",
    [
        lambda rows: rows[:4] + rows[5:],
        lambda rows: rows[:4] + rows[3:],
        lambda rows: [*rows[:4], rows[5], rows[4], *rows[6:]],
        lambda rows: [*rows[:4], b"\0" * 50 + b"\n", *rows[5:]],
    ],
    ids=["removed", "doubled", "swapped", "zeroed"],
)
def test_damage_is_never_overwritten_and_the_fix_works(disk, harm):
    path, history = write_random_sweep(disk, seed=3, appends=10)
    damaged = b"".join(harm(path.read_bytes().splitlines(keepends=True)))
    path.write_bytes(damaged)
    with pytest.raises(Damaged, match="line 5 ") as raised, Journal(disk):
        pass
    assert path.read_bytes() == damaged
    subprocess.run(str(raised.value).splitlines()[-1], shell=True, check=True)
    assert load_state(disk) in history.values()


@pytest.mark.parametrize("direction", ["min", "max"])
def test_folding_in_bulk_is_folding_one_by_one(direction):
    rng, single, bulk = random.Random(0), SweepState(), SweepState()
    events = [started(direction=direction), *(e for trial in range(30) for e in begun(trial))]
    for index in range(600):
        step = index // 30 + rng.choice([1, 1, 1, 1, -3])  # now and then, steps are repeated
        loss = rng.choice([None, 0.5, rng.random()])
        events.append(reported(index % 30, step, loss, time=index + 3 * rng.random()))
    for event in events:
        single.apply(event)
    bulk.apply_all(events)
    assert bulk == single


def test_reading_in_small_pieces_changes_nothing(disk, monkeypatch):
    _, history = write_random_sweep(disk, seed=4, appends=20)
    monkeypatch.setattr(storage, "_CHUNK", 37)
    assert load_state(disk) == history[max(history)]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"journal": "sweep", "format": 99}\n{"new": 1}\n', "has format 99.*Upgrade"),
        (b'{"diary": "mine"}\n', "not a sweep's journal"),
        (b"no line end", "not a sweep's journal"),
    ],
)
def test_a_newer_or_foreign_journal_is_refused_untouched(folder, content, complaint):
    folder.write_bytes("journal.jsonl", content)
    with pytest.raises(UsageError, match=complaint):
        load_state(folder)
    with pytest.raises(UsageError, match=complaint), Journal(folder):
        pass
    assert folder.files("") == ["journal.jsonl"]
    assert folder.read_bytes("journal.jsonl") == content


def test_a_folder_in_other_use_keeps_its_files(folder):
    theirs = ["multirun.yaml", "journal/notes.txt", ".lock/mine.json"]
    for name in theirs:
        folder.write_bytes(name, b"mine")
    for _ in range(2):
        with Journal(folder) as journal:
            journal.append(started())
    assert [folder.read_bytes(name) for name in theirs] == [b"mine"] * 3


def test_a_folder_with_names_that_a_sweep_writes_is_refused(disk):
    disk.write_bytes("trials/0000/config.yaml", b"mine")
    with pytest.raises(UsageError, match="holds no sweep, but has trials"), Journal(disk):
        pass
    assert disk.list() == ["trials"]


def test_no_sweep_is_said_and_nothing_is_created(disk):
    with pytest.raises(UsageError, match="does not exist"):
        load_state(disk)
    assert not disk.exists("")
    with Journal(Folder(disk.uri("monday"))) as journal:
        journal.append(started())
    with pytest.raises(UsageError, match=r"Did you mean .*monday\?"):
        load_state(disk)


def test_values_that_json_lacks_are_the_same_before_and_after_a_resume(disk):
    with Journal(disk) as journal:
        journal.append(
            started(job={"clip": [math.inf]}),
            ev.TrialCreated(time=1.0, trial=0, params={"p": -math.inf}, seed=0),
            reported(0, 1, math.nan),
            ev.TrialEnded(time=2.0, trial=0, status="failed", cause="bad \udcff\nname"),
        )
        state = load_state(disk)
    assert state == journal.state
    assert state.driver.job == {"clip": [math.inf]}
    assert state.trials[0].params == {"p": -math.inf}
    assert state.trials[0].reports[0].metrics == {"loss": None}


@pytest.mark.parametrize("event", [reported(0, 1, "text"), reported(1, 1, 0.5), begun(2)[0]])
def test_an_event_that_could_not_be_read_back_is_not_written(disk, event):
    with Journal(disk) as journal:
        journal.append(started(), *begun(0))
        before = disk.read_bytes("journal.jsonl")
        with pytest.raises(SweepError, match="Cannot record"):
            journal.append(event)
    assert disk.read_bytes("journal.jsonl") == before


def test_a_follower_gets_each_event_once_across_drivers(folder):
    follower = Follower(folder)
    assert follower.poll() == []
    for trial in range(2):
        with Journal(folder) as journal:
            for events in [[started()], begun(trial), [reported(trial, 1, 0.5)]]:
                journal.append(*events)
                assert follower.poll() == events
            assert follower.poll() == []
            assert follower.state == journal.state


def test_a_follower_recovers_from_a_write_that_was_taken_back(disk):
    follower = Follower(disk)
    with Journal(disk) as journal:
        journal.append(started(), *begun(0))
        before = disk.read_bytes("journal.jsonl")
        journal.append(reported(0, 1, 0.5))
    follower.poll()
    disk.write_bytes("journal.jsonl", before)
    with Journal(disk) as journal:
        journal.append(started(9.0))
    assert follower.poll() == [started(9.0)]
    assert follower.state == journal.state


def test_a_record_being_written_is_not_called_torn(disk):
    with Journal(disk) as journal, open(disk.uri("journal.jsonl"), "ab", buffering=0) as file:
        journal.append(started())
        file.write(b'{"event":"rep')
        assert load_state(disk, pytest.fail).state == "running"


@contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_fails_halfway_leaves_the_journal_whole(disk):
    with Journal(disk) as journal:
        journal.append(started(), *begun(0))
        before = disk.read_bytes("journal.jsonl")
        with pytest.raises(DiskFull, match="sweep resume"), file_size_limit(len(before) + 20):
            journal.append(reported(0, 1, 0.5))
        assert disk.read_bytes("journal.jsonl") == before
        assert journal.state.trials[0].reports == []
        journal.append(reported(0, 1, 0.25))
    assert load_state(disk, pytest.fail).best.score == 0.25


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield Folder(tmp_path)
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_still_takes_the_last_record(small_disk):
    with Journal(small_disk) as journal:
        journal.append(started(), *begun(0))
        with pytest.raises(DiskFull):
            small_disk.write_bytes("checkpoint", bytes(2**20))
        assert small_disk.list() == [".lock", "journal.jsonl"]
        with pytest.raises(DiskFull):
            for step in range(1, 10_000):
                journal.append(reported(0, step, 0.5))
        journal.append(ev.DriverStopped(time=3.0, state="interrupted", cause="full" * 2000))
    state = load_state(small_disk, pytest.fail)
    assert state.cause.startswith("full")
    assert len(state.trials[0].reports) == step - 1


def test_the_docs_name_every_field():
    page = (Path(__file__).parents[2] / "docs/journal.md").read_text()
    entries = dict(re.findall(r"^- \*\*(\w+)\*\*(.*(?:\n  .*)*)", page, re.M))
    kinds = {kind.__struct_config__.tag: kind for kind in ev.Event.__args__}
    kinds |= {k.__name__: k for k in (ev.Worker, ev.NodeSeen, ev.Returned, ev.Spent, ev.GpuUse)}
    assert entries.keys() == kinds.keys()
    for name, kind in kinds.items():
        fields = {field.name for field in msgspec.structs.fields(kind)} - {"time"}
        assert set(re.findall(r"`(\w+)`", entries[name])) == fields, name


def test_format_1_is_upgraded_in_either_storage(folder):
    old = Path(__file__).parents[1] / "formats/format-1/journal.jsonl"
    folder.write_bytes("journal.jsonl", old.read_bytes())
    before = load_state(folder)
    with Journal(folder) as journal:
        for _ in range(2):
            journal.append(ev.Heartbeat(time=before.updated))
    assert b"".join(storage.read(folder)).startswith(lines.HEADER)
    assert load_state(folder) == before
