"""Errors that reach the user as a message and an exit status, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SweepError(Exception):
    """The sweep failed. The message says what was asked, what is there and what to type."""

    exit_status = 1


class UsageError(SweepError):
    """Bad input, or a plan that cannot fit."""

    exit_status = 2


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Give a sentence naming the nearest valid name, with a leading space, or nothing."""
    nearest = get_close_matches(name, list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
