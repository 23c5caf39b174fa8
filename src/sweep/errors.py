"""Errors that reach the user as a message and an exit status, without a traceback."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class SweepError(Exception):
    """The sweep failed. The message says what was asked, what is there and what to type."""

    exit_status = 1
    way_on = ""  # a last line, which says how to continue the sweep

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.way_on}" if self.way_on else super().__str__()


class UsageError(SweepError):
    """Bad input, or a plan that cannot fit."""

    exit_status = 2


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Give a sentence naming the nearest valid name, with a leading space, or nothing."""
    nearest = get_close_matches(name, list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


class RayDidNotStart(SweepError):
    """The message names the folder of Ray's logs, which must therefore be kept."""


class Question(UsageError):
    """The sweep stops until the user gives one of the `answers`, each an override."""

    def __init__(self, why: str, answers: Mapping[str, str], command: str = "") -> None:
        self.why, self.answers = why, answers
        lines = (
            f"  {f'{command} {answer}'.strip()}   # {means}" for answer, means in answers.items()
        )
        super().__init__(
            "\n".join([f"{why} Nothing is ranked until you say which you mean:", *lines])
        )

    def __reduce__(self) -> tuple[type[UsageError], tuple[str]]:
        return UsageError, (str(self),)
