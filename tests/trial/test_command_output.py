"""How a command's output becomes reports, and its failure a cause."""

import os
import re
import shlex
import socket
import sys
from multiprocessing import get_context

import pytest

from support.project import Project
from sweep.config.launchers import gpu_option, with_port
from sweep.integrations.command.ending import ending
from sweep.integrations.command.groups import claim_port
from sweep.integrations.command.patterns import Matcher
from sweep.integrations.command.standalone import own_ids
from sweep.study.names import pattern_name
from sweep.trial.session import CurrentTrial, Session


def reports(*pieces, pattern=r"loss[=: ]+([^\s,]+)"):
    """Feed the pieces, rank 0's a character at a time. One of another rank is (rank, text)."""
    heard = []

    def submit(step, metrics, checkpoint, last):
        heard.append(dict(metrics) | ({"progress": session.progress} if session.progress else {}))
        return True

    matcher = Matcher(session := Session(CurrentTrial(), submit, "score"), pattern)
    for piece in pieces:
        for rank, text in [piece] if isinstance(piece, tuple) else ((0, each) for each in piece):
            matcher.feed(rank, text)
    matcher.finish()
    return heard


def scores(*pieces, **options):
    return [each["score"] for each in reports(*pieces, **options)]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("loss 1\r\nloss 1\nloss 1", [1, 1, 1]),
        ("\r0% loss=?\r1% loss=5]\r2% loss=5]\r3% loss=1]\r4% loss=6]\r5% loss=6]\n", [5, 1, 6]),
        ("\r1% loss=5 hello\n\r2% loss=5\r   \rhello\n\r3% loss=5\n", [5]),
        ("\r1% loss=5\n\rinner\x1b[A\r2% loss=5\n\rinner\x1b[A\r3% loss=4\n", [5, 4]),
        ("1/2\b\b\b\r2/2 loss: 3\n1/2\b\b\b\r2/2 loss: 3\n", [3, 3]),
        ("a\nloss 2\nb\r\x1b[2K\x1b[1A\x1b[2K\x1b[1A\x1b[2Ka\nloss 2\nb\n", [2]),
    ],
    ids=["lines", "tqdm", "with prints", "nested", "keras", "rich"],
)
def test_a_value_in_a_bar_is_reported_when_it_changes(text, wanted):
    assert scores(text) == wanted


@pytest.mark.parametrize(
    ("pieces", "wanted"),
    [
        ([(1, "loss 8\nloss 9\n"), "loss 1\nloss 1\n", (2, "loss 7\n")], [1, 1]),
        ([(3, "loss 8\nloss 9\n"), (2, "loss 6\nloss 7\n")], [6, 7]),
        (["[default1]:loss 9\n[default0]:loss 1\n"], [1]),
    ],
)
def test_an_evaluation_counts_once_by_the_lowest_rank_that_prints_it(pieces, wanted):
    assert scores(*pieces) == wanted


@pytest.mark.parametrize("first", [0, 1])
def test_named_groups_give_position_length_and_folds(first):
    pattern = r"fold (?P<fold>\d)|epoch (?P<epoch>\d)/(?P<epochs>\d) step (?P<step>\d+) acc (\S+)"
    epochs = "".join(f"epoch {first + n}/2 step {n}0 acc 0.{n}\n" for n in range(2))
    assert reports("fold 0\n", epochs, "fold 1\n", epochs, pattern=pattern) == [
        {"fold": fold, "epoch": first + n, "step": 10 * n, "score": n / 10, "progress": (n + 1) / 2}
        for fold in range(2)
        for n in range(2)
    ]
    assert pattern_name(pattern).split()[-1] == "acc"


def ended(tmp_path, status, text):
    (log := tmp_path / "output.log").write_text(f"======== sweep: trial 0\n$ train\n{text}")
    return ending(status, "val/loss", log)


def test_each_suggested_pattern_reads_its_own_metric(tmp_path):
    text = "torch 2.1 on cpu\nepoch 1: loss 0.5, val loss 0.25\n{'eval/acc': 0.75, 'epoch': 1.0}\n"
    lines = re.findall(r"^ +(.*sweep.pattern=\\b.*)", ended(tmp_path, 0, text).advice, re.M)
    patterns = [shlex.split(line)[0].partition("=")[2] for line in lines]
    assert [scores(text, pattern=each) for each in patterns] == [[0.5], [0.25], [0.75]]


AGENT = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\n"
PEER = "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer\n"


@pytest.mark.parametrize(
    ("text", "kind", "cause"),
    [
        (f"[rank1]: torch.OutOfMemoryError: full\n{PEER}{AGENT}", "failed", "Out of memory"),
        (f"{PEER}{AGENT}Root Cause (first):\n  exitcode  : -9 (pid: 1)\n", "lost", "by SIGKILL"),
        (f"Watchdog caught collective operation timeout\n{AGENT}", "lost", "NCCL lost touch"),
        (f"train.py: error: no --k\n{AGENT}", "failed", "error: no --k"),
        (f"OSError: a thread's\nProcessRaisedException: \n{PEER}", "lost", "closed by peer"),
        ("KeyError: 'handled'\nno data\n", "failed", "status 1: no data"),
    ],
)
def test_a_launchers_failure_is_put_down_to_its_rank(tmp_path, text, kind, cause):
    outcome = ended(tmp_path, 1, text)
    assert outcome.kind == kind and cause in outcome.cause


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("deepspeed a.py --master_port 1", "deepspeed --master_port=9 a.py --master_port 1"),
        ("deepspeed --master_port 1 a.py", "deepspeed --master_port 1 a.py"),
        (
            "python /b/accelerate launch a.py",
            "python /b/accelerate launch --main_process_port=9 a.py",
        ),
        ("torchrun a.py", "torchrun a.py"),
    ],
)
def test_a_launcher_is_told_a_free_port(command, wanted):
    assert with_port(command.split(), "9") == wanted.split()


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("deepspeed --num_gpus 2 a.py", "--num_gpus"),
        ("deepspeed a.py --num_gpus 2", None),
        ("accelerate launch --gpu_ids=0,1 a.py", "--gpu_ids"),
        ("accelerate launch --gpu_ids all a.py", None),
    ],
)
def test_a_launchers_option_that_picks_gpus_is_found(command, option):
    assert gpu_option(command.split()) == option


@pytest.mark.parametrize(
    ("asked", "own", "given"),
    [("0", "5", "5"), ("1,0", "4,7", "7,4"), ("7", "4,7", "7"), ("0,1,2", "4", "4"), ("0", "", "")],
)
def test_only_the_trials_gpus_can_be_named(asked, own, given):
    assert (own_ids(asked, own), own_ids("", own)) == (given, "")


def test_only_the_ranks_of_one_attempt_get_a_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        claim_port(port, "ours")
        claims = [
            get_context("fork").Process(target=claim_port, args=(port, n)) for n in ("ours", "b")
        ]
        for claim in claims:
            claim.start()
            claim.join()
    os.unlink(f"/tmp/sweep-port-{os.getuid()}-{port}.lock")
    assert [claim.exitcode for claim in claims] == [0, 1]


def sweep(root, script, *overrides, launcher=(sys.executable,), status=0):
    project = Project(root)
    (root / "train.py").write_text(script)
    command = "--", *launcher, "train.py"
    project.output = project.here(
        "sweep.dir=out", "+x=choice(1)", *overrides, *command, status=status
    )
    return project.status()["trials"][0]


@pytest.mark.slow
def test_tqdm_draws_its_bar(tmp_path, without_ray):
    script = "from tqdm import tqdm\nfor x in (bar := tqdm([5, 1, 6])): bar.set_postfix(loss=x)"
    trial = sweep(tmp_path, script, r"sweep.pattern=loss=(\d)")
    assert [report["metrics"]["score"] for report in trial["reports"]] == [5, 1, 6]


@pytest.mark.slow
def test_ranks_that_share_a_terminal_or_a_pipe_are_told_apart(tmp_path, without_ray):
    shell = f"(for r in 1 0; do RANK=$r {sys.executable} $0; done; true) | cat"
    script = "import os\nfor n in (2, 1): print('loss', n - int(os.environ['RANK']))"
    trial = sweep(tmp_path, script, r"sweep.pattern=loss (\d)", launcher=("sh", "-c", shell))
    assert [report["metrics"]["score"] for report in trial["reports"]] == [2, 1]
    assert "loss 0" in (tmp_path / "out/trials/0000/output.log").read_text()


@pytest.mark.slow
def test_ranks_that_a_script_starts_report_once_and_fail_with_their_own_error(
    tmp_path, without_ray
):
    script = """
import torch.distributed as dist, torch.multiprocessing as mp
def work(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:" + port, rank=rank, world_size=2)
    print("loss", 5 - rank)
    dist.barrier()
    if rank:
        raise KeyError("own")
from os import environ
port = environ["MASTER_PORT"]
mp.start_processes(work, nprocs=2, start_method="fork")
"""
    trial = sweep(tmp_path, script, r"sweep.pattern=loss (\d)", status=1)
    assert [report["metrics"]["score"] for report in trial["reports"]] == [5]
    assert trial["cause"] == "KeyError: 'own'"


@pytest.mark.slow
def test_a_script_cannot_name_another_trials_gpu(tmp_path, without_ray):
    script = """
import os, sweep
seen = [os.environ["CUDA_VISIBLE_DEVICES"]]
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
seen.append(os.popen("echo $CUDA_VISIBLE_DEVICES").read().strip())
sweep.report({"val/loss": len("".join(seen))})
"""
    launcher = "env", "CUDA_VISIBLE_DEVICES=3", sys.executable
    assert sweep(tmp_path, script, launcher=launcher)["score"] == 0


@pytest.mark.slow
def test_what_was_read_of_another_ranks_output_takes_no_room(tmp_path, without_ray):
    script = """
import os, time
os.write(1, (b"." * 1023 + b"\\n") * 8192)
deadline = time.time() + 100
while (room := os.fstat(1).st_blocks * 512) > 2**20 and time.time() < deadline:
    time.sleep(0.02)
print("loss", room >> 20)
"""
    launcher = "sh", "-c", f"RANK=1 {sys.executable} $0"
    assert sweep(tmp_path, script, r"sweep.pattern=loss (\d)", launcher=launcher)["score"] <= 1
