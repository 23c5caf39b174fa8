"""Real trial processes under a real fork server, with the test in the driver's place."""

import json
import signal
import socket
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.without_ray import call_here
from sweep.config.compose.build import job_from_dict
from sweep.execute.attempt import Attempt
from sweep.execute.fork_server import ForkServer
from sweep.record.events import Worker
from sweep.trial import messages as m
from sweep.trial.link import Link

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_PROCID", "3")
        server = ForkServer(m.RankLocation("node", ["5"]), cpus=2, libraries=())
    yield server
    server.close()


def assignment(tmp_path, task="support.tasks.curve", act=None, **changes):
    config = {"task": task, "x": 0.5, "double": "${x}${x}", "steps": 3, "together": 0}
    config |= {"acts": {"0:2": act}, "side_log": str(tmp_path / "side"), "space": {"x": [1, 2]}}
    plain = m.Assignment(
        job=job_from_dict(config, tmp_path),
        location=str(tmp_path),
        mode="single",
        metric="val/loss",
        number=0,
        params={"x": 2},
        seed=7,
        attempt=1,
        step=0,
        checkpoint=None,
        workers=1,
        cpus=2,
        gpus=1,
        logical_gpus=True,
        find_unused_parameters=False,
        echo=True,
        interface=None,
        rendezvous_timeout=120,
        variables={},
        libraries=(),
    )
    return replace(plain, **changes)


def supervise(launcher, work, answer=lambda step: m.Verdict(True)):
    attempt, heard = Attempt(work, launcher, call_here), []
    while m.Released() not in heard:
        for news in attempt.poll(1):
            heard.append(news)
            if isinstance(news, m.Started | m.Step):
                attempt.tell(answer(getattr(news, "step", 0)))
    return heard


def side(tmp_path, event):
    lines = map(json.loads, (tmp_path / "side").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


@pytest.mark.timeout(30)
def test_a_poll_of_a_silent_trial_ends_if_a_signal_holds_it_past_its_timeout(tmp_path, request):
    silent = SimpleNamespace(host="127.0.0.1", mark=1, launch=lambda *_: 0, finish=lambda **_: 0)
    attempt = Attempt(assignment(tmp_path), silent, call_here)
    before = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.3))
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, before))
    sender = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    request.addfinalizer(sender.join)
    sender.start()
    assert [type(news) for news in attempt.poll(0.2)] == [m.Usage]
    assert attempt.release()


def test_each_trial_is_a_fresh_seeded_process(server, tmp_path):
    for seed in (7, 7, 8):
        heard = supervise(server, assignment(tmp_path, seed=seed))
        assert heard[-2].kind == "returned"
    starts = side(tmp_path, "start")
    assert len({line["pid"] for line in starts}) == 3
    assert starts[0]["random"] == starts[1]["random"] != starts[2]["random"]
    slate = {"inherited": [], "visible": "5", "threads": "2", "slurm_rank": None, "double": "22"}
    assert all(line.items() >= slate.items() for line in starts)
    assert m.Printed(["hello from rank 0"]) in heard


def test_a_pruned_trial_takes_no_further_step_and_cleans_up(server, tmp_path):
    heard = supervise(server, assignment(tmp_path), lambda step: m.Verdict(step < 2))
    assert [line["step"] for line in side(tmp_path, "step")] == [1, 2]
    assert (heard[-2].kind, len(side(tmp_path, "end"))) == ("stopped", 1)


@pytest.mark.parametrize(
    ("act", "kind", "cause", "logged"),
    [
        ("raise_error", "failed", "ValueError: a bug [in the task]", "in raise_error"),
        ("hard_exit", "returned", "exited with status 0", "attempt 1"),
        ("segfault", "failed", "Segmentation fault", "in segfault"),
        ("out_of_memory", "failed", "Out of memory", "MemoryError"),
        ("killed_once", "lost", "SIGKILL", "attempt 1"),
        ("fill_disk", "disk_full", "No space left", "in fill_disk"),
    ],
)
def test_a_bad_end_has_a_kind_a_cause_and_a_log(server, tmp_path, act, kind, cause, logged):
    outcome = supervise(server, assignment(tmp_path, act=act))[-2]
    assert outcome.kind == kind
    assert cause in outcome.cause
    assert logged in (tmp_path / "trials/0000/output.log").read_text()


def test_a_node_without_the_sweeps_folder_is_named_and_writes_nothing(server, tmp_path):
    outcome = supervise(server, assignment(tmp_path, location=str(tmp_path / "unmounted")))[-2]
    assert outcome.kind == "misconfigured"
    assert f"On {socket.gethostname()}: " in outcome.cause
    assert not (tmp_path / "unmounted").exists()


def test_a_detached_child_is_gone_before_the_next_trial(server, tmp_path):
    supervise(server, assignment(tmp_path, act="leave_a_daemon"))
    assert (
        supervise(server, assignment(tmp_path, act="check_daemon_is_gone"))[-2].kind == "returned"
    )


def test_a_halted_trial_leaves_its_stack_and_the_next_one_runs(server, tmp_path):
    attempt = Attempt(assignment(tmp_path, act="pause_once"), server, call_here)
    while not ((tmp_path / "side").exists() and side(tmp_path, "paused")):
        if any(isinstance(news, m.Started | m.Step) for news in attempt.poll(0.05)):
            attempt.tell(m.Verdict(True))
    attempt.tell(m.Halt())
    assert (attempt.poll(1)[-1].kind, attempt.poll(1)) == ("stopped", [m.Released()])
    assert "in pause_once" in (tmp_path / "trials/0000/output.log").read_text()
    assert supervise(server, assignment(tmp_path))[-2].kind == "returned"


class OnlyRankZero:
    host, mark = "127.0.0.1", 2**39

    def launch(self, assignment, link_address, code_dir, on_exit):
        self.link = Link.accept(link_address)
        self.link.send(m.Hello(Worker(0, "node", []), None))

    def finish(self, orderly):
        self.link.connection.close()


def test_a_rendezvous_that_does_not_form_names_the_missing_ranks(tmp_path):
    outcome = supervise(OnlyRankZero(), assignment(tmp_path, workers=3, rendezvous_timeout=1))[-2]
    assert outcome.kind == "failed"
    assert "within 1 s (cluster.rendezvous_timeout): rank 1, 2 did not join" in outcome.cause


def test_a_flood_of_lines_is_logged_whole_and_passed_on_in_part(server, tmp_path):
    heard = supervise(server, assignment(tmp_path, act="flood"))
    lines = [line for news in heard if isinstance(news, m.Printed) for line in news.lines]
    assert sum("too much to show" in line for line in lines) == 1
    assert len(lines) < 5000
    assert (tmp_path / "trials/0000/output.log").read_text().count("\nline ") == 100_000
