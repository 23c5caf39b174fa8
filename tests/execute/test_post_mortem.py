"""What the log of a rank that died without a word says about its death."""

import signal

import pytest

from sweep.execute import post_mortem
from sweep.trial.failure import ATTEMPT_RULE, from_status

WATCHDOG = "what():  [Rank 1] Process group watchdog thread terminated with exception: "
TIMEOUT = WATCHDOG + "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)"
ABORT = "\nFatal Python error: Aborted\n"


@pytest.mark.parametrize(
    ("text", "oom_kills", "kind"),
    [
        (TIMEOUT + ABORT, 0, "lost"),
        (WATCHDOG + "NCCL error: remote process exited or there was a network" + ABORT, 0, "lost"),
        (WATCHDOG + "CUDA error: device-side assert triggered" + ABORT, 0, "failed"),
        (f"{TIMEOUT}\n{ATTEMPT_RULE} attempt 2{ABORT}", 0, "failed"),
        ("", 1, "killed_for_memory"),
        ("", 0, "lost"),
    ],
)
def test_the_last_attempts_log_names_the_kind(text, oom_kills, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(post_mortem, "oom_kills", lambda: oom_kills)
    (tmp_path / "log").write_text(f"{ATTEMPT_RULE} attempt 1\n{text}")
    status = from_status(-signal.SIGABRT if ABORT in text else -signal.SIGKILL)
    assert post_mortem.explained(status, tmp_path / "log", 0).kind == kind
