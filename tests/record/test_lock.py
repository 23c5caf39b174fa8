import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.project import TESTS, python_path
from support.records import begun, reported, started
from sweep.errors import SweepError, UsageError
from sweep.record import lock
from sweep.record.folder import Folder
from sweep.record.journal import Journal, load_state

DRIVER = """
import socket, sys
from support.records import begun, reported, started
from sweep.errors import SweepError
from sweep.record.journal import Journal
from sweep.record.location import open_folder
location, host, lease = sys.argv[1:]
socket.gethostname = lambda: host
with Journal(open_folder(location), lease=float(lease)) as journal:
    journal.append(started(), *begun(0))
    print("ready", flush=True)
    input()
    try:
        journal.append(reported(0, 1, 0.5))
        print("written", flush=True)
    except SweepError as error:
        print(error, flush=True)
"""


@contextmanager
def driver(folder, host=None, lease=15):
    """A driver in a process of its own, which appends one report when told to."""
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER, folder.location, host or socket.gethostname(), str(lease)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": python_path(TESTS)},
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def claim_of(folder):
    (name,) = (name for name in folder.list(".lock") if name.endswith(".json"))
    return f".lock/{name}", json.loads(folder.read_bytes(f".lock/{name}"))


def test_a_second_driver_is_refused_and_the_first_goes_on(folder):
    with driver(folder) as first:
        named = f"process {first.pid} on {socket.gethostname()}"
        with pytest.raises(UsageError, match=named), Journal(folder):
            pass
        assert load_state(folder).state == "running"
        assert first.communicate("\n")[0] == "written\n"
    assert folder.list(".lock") == []


def test_a_killed_driver_is_replaced_at_once_even_as_a_zombie(folder):
    with driver(folder) as first:
        first.kill()
        os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
        state = load_state(folder)
        assert (state.state, state.trials[0].status) == ("interrupted", "interrupted")
        with Journal(folder, pytest.fail) as journal:
            assert journal.state == state


def test_a_reused_pid_does_not_hold_the_lock(disk):
    with Journal(disk):
        name, claim = claim_of(disk)
    disk.write_bytes(name, json.dumps(claim).encode())
    assert lock.is_held(disk)
    disk.write_bytes(name, json.dumps({**claim, "born": claim["born"] - 100}).encode())
    with Journal(disk, pytest.fail):
        assert claim_of(disk)[0] != name


def test_a_copy_of_a_running_sweep_is_not_locked(disk, tmp_path):
    with Journal(disk) as journal:
        journal.append(started())
        copy = Folder(shutil.copytree(disk.location, tmp_path / "copy"))
        assert load_state(copy).state == "interrupted"
        with Journal(copy, pytest.fail):
            journal.append(*begun(0))
    assert load_state(copy).trials == []


def test_a_folder_moved_under_its_driver_stops_it(disk, tmp_path):
    with Journal(disk) as journal:
        journal.append(started())
        moved = Folder(shutil.move(disk.location, tmp_path / "moved"))
        with pytest.raises(UsageError, match="Another driver"), Journal(moved):
            pass
        with pytest.raises(SweepError, match="lost its lock"):
            journal.append(*begun(0))
    assert not disk.exists("")
    assert load_state(moved).trials == []


def test_a_live_driver_on_another_host_is_refused(folder):
    notices = []
    with driver(folder, "elsewhere", lease=8) as first:
        assert load_state(folder).state == "running"
        with pytest.raises(UsageError, match="on elsewhere"), Journal(folder, notices.append):
            pass
        assert first.communicate("\n")[0] == "written\n"
    assert "Waiting up to 8 s" in notices[0]


def test_a_silent_driver_on_another_host_loses_the_lock_and_cannot_write(folder):
    notices = []
    with driver(folder, "elsewhere", lease=0.3) as first:
        first.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, first.pid, os.WSTOPPED)
        with Journal(folder, notices.append) as journal:
            first.send_signal(signal.SIGCONT)
            assert f"passed to process {os.getpid()}" in first.communicate("\n")[0]
            journal.append(started(5.0))
    assert "elsewhere" in notices[0]
    assert load_state(folder).trials[0].reports == []


def test_a_write_already_past_the_lock_check_reaches_no_reader(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lock, "_machine", lambda: "elsewhere")
        patch.setattr(lock.Lock, "_renew", lambda self: None)
        old = Journal(folder, lease=0.05).__enter__()
    old.append(started(), *begun(0))
    monkeypatch.setattr(old._lock, "check", lambda: None)
    with Journal(folder, lambda text: None) as new:
        new.append(started(), reported(0, 1, 0.25))
        try:
            old.append(reported(0, 1, 0.5), reported(0, 2, 0.125))
        except SweepError as error:
            assert "replaced" in str(error)
        old.__exit__()
        assert load_state(folder) == new.state


def test_of_drivers_that_start_together_exactly_one_runs(folder):
    start, decided = threading.Barrier(4), threading.Barrier(4)

    def run(_):
        start.wait()
        try:
            with Journal(folder):
                decided.wait(60)
                return True
        except UsageError:
            decided.wait(60)
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(run, range(4))) == [False, False, False, True]


def test_readers_change_nothing(disk):
    def snapshot():
        paths = [Path(disk.location), *Path(disk.location).rglob("*")]
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}

    with driver(disk):
        pass
    with open(disk.uri("journal.jsonl"), "ab") as file:
        file.write(b'{"torn')
    before, notices = snapshot(), []
    assert load_state(disk, notices.append).state == "interrupted"
    assert "torn" in notices[0]
    assert snapshot() == before
