"""Runs a replay in a working copy, under the guard that a trial has."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from sweep.config.secrets.mask import hide
from sweep.errors import SweepError, UsageError
from sweep.processes.private import clear_exit_handlers, run_exit_handlers
from sweep.processes.tree import ProcessTree, join_tree
from sweep.record.state import SweepState
from sweep.text import printable
from sweep.workdir import python_calls
from sweep.workdir.claims import Claims
from sweep.workdir.copy import WorkingCopy
from sweep.workdir.guard import Guard
from sweep.workdir.snapshot import Code
from sweep.workdir.syscalls import Listener


def in_own_copy(
    home: Path, code: Code, launch: str, state: SweepState, train: Callable[[Guard], int]
) -> int:
    """Call `train` in a fork, as the guard must be another process. Gives its exit status."""
    copy, listener = WorkingCopy(home), Listener()
    copy.make(code, launch, [])
    with TemporaryDirectory(prefix="sweep-replay-") as scratch, closing(ProcessTree()) as tree:
        claims, ours = Claims(Path(scratch, "claims")), os.path.realpath(home)
        guard = Guard(copy, claims, "the replay", Path(scratch), ours, copy.made, state.own_keys)
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            join_tree(tree.mark)
            listener.join()
            _be_the_replay(train, guard)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to both
        status = listener.wait(pid, guard)
        signal.signal(signal.SIGINT, handler)
        refusal = guard.refusal()
    copy.collect()
    if refusal:
        raise UsageError(refusal.text)
    if copy.files.exists():
        print(f"Files: {printable(str(copy.files))}")
    return status if status >= 0 else 128 - status


def _be_the_replay(train: Callable[[Guard], int], guard: Guard) -> NoReturn:
    status = 1
    try:
        clear_exit_handlers()
        python_calls.watch(guard)
        status = train(guard)
    except SweepError as error:
        print(error, file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BaseException:
        print(hide(traceback.format_exc()), end="", file=sys.stderr)
    finally:
        run_exit_handlers()
        sys.stdout.flush()
        os._exit(status)
