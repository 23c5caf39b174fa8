"""Finds out why a rank died without a word."""

import re
from pathlib import Path

from sweep.processes.memory import oom_kills
from sweep.trial.failure import last_attempt
from sweep.trial.messages import Outcome

OUT_OF_MEMORY = Outcome("killed_for_memory", "Out of memory: killed by the system")
# NCCL's watchdog aborts the process. It does so for the task's own CUDA errors too.
_PEER_SILENT = re.compile(
    "Watchdog caught collective operation timeout|NCCL error: remote process exited"
)


def explained(outcome: Outcome, log: Path, oom_kills_before: int) -> Outcome:
    """Put right what a rank's exit status says, by its log and its node's kills for memory."""
    if silence := _PEER_SILENT.search(last_attempt(log)):
        return Outcome("lost", f"NCCL lost touch with another rank ({silence[0]})")
    return OUT_OF_MEMORY if outcome.kind == "lost" and oom_kills() > oom_kills_before else outcome
