"""Runs the command that the arguments name. Each command imports only what it needs."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import takewhile

from sweep.errors import SweepError, UsageError, did_you_mean

COMMANDS = {
    "run": "sweep.cli.commands",
    "plan": "sweep.cli.commands",
    "resume": "sweep.cli.commands",
    "status": "sweep.views.commands",
    "best": "sweep.views.commands",
    "report": "sweep.views.html.command",
    "export": "sweep.views.commands",
    "logs": "sweep.cli.lookup",
    "list": "sweep.cli.lookup",
    "stop": "sweep.cli.steer",
    "add": "sweep.cli.steer",
    "replay": "sweep.driver.replay",
    "doctor": "sweep.launch.commands",
    "launch": "sweep.launch.commands",
}
INTERRUPTED = 130
PIPE_CLOSED = 141  # as after SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name outside the locale is no crash
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, with no traceback for bad input, Ctrl-C or a closed pipe."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Or Python would complain at exit, when it flushes again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (Exception, KeyboardInterrupt) as error:
        if _interrupted(error):
            print("Interrupted.", file=sys.stderr)
            return INTERRUPTED
        if not isinstance(error, SweepError):
            raise
        from sweep.config.secrets.mask import hide

        print(hide(str(error)), file=sys.stderr)
        return error.exit_status


def _interrupted(error: BaseException | None) -> bool:
    """Say whether Ctrl-C caused this error.

    Ctrl-C in the import of a compiled module comes out as some other error.
    """
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _dispatch(argv: list[str]) -> int:
    first = argv[0] if argv else "help"
    if first == "--version":
        from importlib.metadata import version

        print(version("hydra-ray-sweep"))
        return 0
    name, rest = (first, argv[1:]) if first in COMMANDS else ("run", argv)
    ours = COMMANDS[name] == "sweep.cli.commands"
    if first == "help" or (ours and {"--help", "-h"} & set(takewhile("--".__ne__, rest))):
        from sweep.cli.help import help_text

        print(help_text(argv), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else UsageError.exit_status
    if first not in COMMANDS and "=" not in first and not first.startswith(("-", "~")):
        hint = did_you_mean(first, COMMANDS) or " See `sweep --help`."
        raise UsageError(f"{first} is neither a command nor an override (KEY=VALUE).{hint}")
    status: int = getattr(import_module(COMMANDS[name]), name)(rest)
    return status
