"""Finds out why a rank died without a word."""

import re
from contextlib import suppress
from pathlib import Path

from sweep.trial.failure import ATTEMPT_RULE, oom_kills
from sweep.trial.messages import Outcome

OUT_OF_MEMORY = Outcome("failed", "Out of memory: killed by the system")


def from_log(log: Path, oom_kills_before: int) -> Outcome:
    """Explain the death of a process whose exit status went to someone else. Runs on its node."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2**16))
        attempt = file.read().decode(errors="replace").rpartition(ATTEMPT_RULE)[2]
        if crash := re.search("Fatal Python error: (.+)", attempt):
            return Outcome("failed", f"The process crashed: {crash[1]}")
    if oom_kills() > oom_kills_before:
        return OUT_OF_MEMORY
    return Outcome("lost", "The worker was killed")
