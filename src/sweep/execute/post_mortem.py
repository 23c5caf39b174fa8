"""Finds out why a rank died without a word."""

from pathlib import Path

from sweep.processes.memory import oom_kills
from sweep.trial.failure import last_attempt, silent_peer
from sweep.trial.messages import Outcome

OUT_OF_MEMORY = Outcome("killed_for_memory", "Out of memory: killed by the system")


def explained(outcome: Outcome, log: Path, oom_kills_before: int) -> Outcome:
    """Put right what a rank's exit status says, by its log and its node's kills for memory."""
    if silence := silent_peer(last_attempt(log)):
        return silence
    return OUT_OF_MEMORY if outcome.kind == "lost" and oom_kills() > oom_kills_before else outcome
