"""Lets a Python process that a trial's command has started report for that trial."""

import atexit
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any

from sweep import integrations
from sweep.integrations import wandb
from sweep.integrations.command import flags
from sweep.trial import environment, failure
from sweep.trial import messages as m
from sweep.trial.link import Link
from sweep.trial.process_group import read_ranks
from sweep.trial.reporting import open_session, with_findings
from sweep.trial.session import TrialStopped, WatchedTrial, set_session
from sweep.trial.workspace import Workspace

INVITATION = "SWEEP_INVITATION"  # names a file with the attempt, and the way to its supervisor


class _Stopped(TrialStopped, SystemExit):
    """Ends a program with status 0, so that no launcher or tracker sees a fault."""


class _GuestTrial(WatchedTrial):
    """Takes its rank from the launcher's variables, or from a group that the script has formed."""

    def __getattribute__(self, name: str) -> Any:
        distributed = (
            sys.modules.get("torch.distributed") if name in ("rank", "world_size") else None
        )
        if distributed and getattr(distributed, "is_initialized", bool)():
            return getattr(distributed, f"get_{name}")()
        return super().__getattribute__(name)


def join() -> None:
    try:
        assignment, address, host, booleans = pickle.loads(
            Path(os.environ[INVITATION]).read_bytes()
        )
        link = Link.accept(address)
        admitted = link.ask(m.Guest())
    except (KeyError, OSError, EOFError):  # the attempt is over, or is on another machine
        return
    ranks = read_ranks()
    launched = ranks["world_size"] != host.world_size  # by torchrun or its like
    device = f"cuda:{ranks['local_rank']}" if launched and host.device != "cpu" else host.device
    trial = _GuestTrial(**vars(host) | ranks | {"device": device})
    mode = "torch_trainer" if launched else assignment.mode
    assignment = replace(assignment, mode=mode, step=admitted.step, source=admitted.source)
    session = open_session(assignment, trial, link, Workspace(assignment))
    trial.asked, session.stop = False, _Stopped
    set_session(session)
    if "--multiprocessing-fork" not in sys.orig_argv:  # or all its workers would draw the same
        environment.seed_generators(trial.seed)
    environment.cap_memory(assignment.gpus)
    integrations.install(session.scratch, command=True)
    flags.install(booleans)
    outcome, pid, stock = [m.Outcome("returned")], os.getpid(), sys.excepthook

    def on_error(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        outcome[0] = failure.from_exception(error, trial.dir)
        stock(kind, error, frames)

    def leave() -> None:
        if os.getpid() == pid and (outcome[0].kind != "returned" or not trial.rank):
            with suppress(Exception, TrialStopped):
                if outcome[0].kind == "returned":
                    wandb.finish_runs(session)
            with suppress(Exception):
                link.ask(with_findings(replace(outcome[0], returned=session.returned), session))

    sys.excepthook = on_error
    atexit.register(leave)
