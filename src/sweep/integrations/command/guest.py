"""Lets a Python process that a trial's command has started report for that trial."""

import atexit
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

from sweep import integrations
from sweep.config.arguments import Argument
from sweep.config.launchers import launcher, with_port
from sweep.integrations import wandb
from sweep.integrations.command import groups, parsers
from sweep.integrations.command.ending import is_relayed
from sweep.integrations.command.relay import Relay
from sweep.trial import environment, failure
from sweep.trial import messages as m
from sweep.trial.link import Link, LinkAddress
from sweep.trial.process_group import read_ranks
from sweep.trial.reporting import open_session, with_findings
from sweep.trial.session import CurrentTrial, Session, TrialStopped, WatchedTrial, set_session
from sweep.trial.workspace import Workspace

INVITATION = "SWEEP_INVITATION"  # names the file that holds it


class Invitation(NamedTuple):
    way: tuple[m.Assignment, LinkAddress] | Relay  # to the attempt's supervisor, or in a replay
    host: CurrentTrial
    arguments: list[Argument]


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
    if launcher(sys.orig_argv):  # it trains nothing, and its parser is not the script's
        if port := os.environ.get("MASTER_PORT"):  # a shell script may have started it
            sys.argv[1:] = with_port(sys.orig_argv, port)[len(sys.orig_argv) - len(sys.argv) + 1 :]
        return
    try:
        invitation = pickle.loads(Path(os.environ[INVITATION]).read_bytes())
        session, send = _connect(invitation)
    except (KeyError, OSError, EOFError):  # the attempt is over, or is on another machine
        return
    trial, session.stop = session.trial, _Stopped
    set_session(session)
    if "--multiprocessing-fork" not in sys.orig_argv:  # or all its workers would draw the same
        environment.seed_generators(trial.seed)
    integrations.install(session.staging, command=True)
    parsers.install(invitation.arguments, None if trial.rank else trial.dir)
    groups.install(os.environ[INVITATION])
    outcome, pid, stock = [m.Outcome("returned")], os.getpid(), sys.excepthook

    def on_error(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        outcome[:] = [] if is_relayed(error) else [failure.from_exception(error, trial.dir)]
        stock(kind, error, frames)

    def leave() -> None:
        if os.getpid() == pid and outcome and (outcome[0].kind != "returned" or not trial.rank):
            with suppress(Exception, TrialStopped):
                if outcome[0].kind == "returned":
                    wandb.finish_runs(session)
            with suppress(Exception):
                send(with_findings(replace(outcome[0], returned=session.returned), session))

    sys.excepthook = on_error
    atexit.register(leave)


def _connect(invitation: Invitation) -> tuple[Session, Callable[[m.Outcome], Any]]:
    """Give this process's session, and the way to send its outcome."""
    host: Any = invitation.host
    ranks = read_ranks()
    launched = ranks["world_size"] != host.world_size  # by torchrun or its like
    device = f"cuda:{ranks['local_rank']}" if launched and host.device != "cpu" else host.device
    trial = _GuestTrial(**vars(host) | ranks | {"device": device})
    mode = "torch_trainer" if launched else "single"
    if isinstance(invitation.way, Relay):
        session = invitation.way.open_session(trial)
        session.mode = mode
        return session, lambda outcome: None
    assignment, address = invitation.way
    link = Link.accept(address)
    admitted = link.ask(m.Guest())
    mode = mode if launched else assignment.mode
    assignment = replace(assignment, mode=mode, step=admitted.step, source=admitted.source)
    session = open_session(assignment, trial, link, Workspace(assignment))
    trial.asked = False
    environment.cap_memory(assignment.gpus)
    return session, link.ask
