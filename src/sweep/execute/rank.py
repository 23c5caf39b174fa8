"""Runs one rank of one attempt, in the same way in both modes."""

import gc
import io
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweep import integrations
from sweep.config.secrets.mask import guard
from sweep.config.task import call_task
from sweep.integrations.command import standalone
from sweep.processes.cuda import CUDA_DEVICES
from sweep.processes.private import before_hard_exit
from sweep.record.events import Worker
from sweep.record.objective import planned_objective
from sweep.trial import environment, failure
from sweep.trial import messages as m
from sweep.trial.link import Link, LinkAddress
from sweep.trial.log import LogPipe
from sweep.trial.metrics import plain_result
from sweep.trial.output import redirect_output
from sweep.trial.process_group import connect_devices, export_ranks, join_process_group
from sweep.trial.reporting import open_session, warn, with_findings
from sweep.trial.session import CurrentTrial, Session, TrialStopped, WatchedTrial, set_session
from sweep.trial.workspace import Workspace


def run_rank(
    log: LogPipe,
    assignment: m.Assignment,
    location: m.RankLocation,
    link_address: LinkAddress,
    code_dir: str | None,
    on_session: Callable[[Session], None],
    guard_calls: Callable[[], None] = lambda: None,
) -> None:
    """Train, and send the outcome. `on_session` is called just before the task."""
    rank = _Rank(log, assignment, location, link_address, guard_calls)
    pid = os.getpid()
    try:
        with rank.workspace.never_remade():
            outcome = rank.train(code_dir, on_session)
    except TrialStopped:
        outcome = m.Outcome("stopped")
    except BaseException as error:
        outcome = failure.from_exception(error, rank.workspace.dir)
        with suppress(OSError):
            print(outcome.traceback or outcome.cause, file=sys.stderr)
    if os.getpid() != pid:  # a fork of the task came back here; it does not speak for the rank
        os._exit(1)
    _flush_files()
    rank.finish(outcome)


def enter_trial(session: Session, command: bool = False) -> None:
    """Make this process a trial's: for the task's own calls and for its libraries'."""
    set_session(session)
    environment.seed_generators(session.trial.seed)
    integrations.install(session.staging, command)


class _Rank:
    def __init__(
        self,
        log: LogPipe,
        assignment: m.Assignment,
        location: m.RankLocation,
        link_address: LinkAddress,
        guard_calls: Callable[[], None],
    ) -> None:
        self._log, self._guard_calls = log, guard_calls
        self.assignment, self.location, self._address = assignment, location, link_address
        self.link = Link.accept(link_address)
        self.workspace = Workspace(assignment)
        self._session = Session(CurrentTrial(dir=self.workspace.dir), lambda *_: False)
        self._used_output: str | None = None
        self._in_task = False

    def train(self, code_dir: str | None, on_session: Callable[[Session], None]) -> m.Outcome:
        a, location = self.assignment, self.location
        grouped, command = a.mode == "torch_trainer", bool(a.job.settings.sweep.command)
        listener = (
            socket.create_server((location.address, 0)) if grouped and location.rank == 0 else None
        )
        worker = Worker(
            location.rank, location.node, location.gpus, socket.gethostname(), os.getpid()
        )
        try:
            if location.local_rank == 0:  # before any rank may start
                self.workspace.prepare(location.rank, code_dir or a.job.launch_dir)
        finally:  # or nobody would hear of an error
            go = self.link.ask(m.Hello(worker, listener.getsockname()[:2] if listener else None))
        self._open_log()
        environment.adopt_variables(a.variables)
        guard(a.job)
        if self.workspace.copy.exists:
            code_dir = self.workspace.copy.enter()
        if self.workspace.is_guarded:
            self._guard_calls()
        before_hard_exit(self._announce_exit)
        trial = WatchedTrial(
            number=a.number,
            dir=self.workspace.dir,
            seed=a.seed,
            step=a.step,
            rank=location.rank,
            world_size=a.workers,
            local_rank=location.local_rank,
            local_world_size=location.local_world_size,
            node_rank=location.node_rank,
            device=environment.claim_device(a, location, partial(warn, self.link)),
        )
        if trial.device != "cpu" and not command:  # until CUDA starts, the task could name others
            standalone.keep_gpus(os.environ[CUDA_DEVICES])
        if grouped and command:  # it forms the group itself, as under torchrun
            export_ranks(trial, go.rendezvous, listener)
        elif grouped:
            self.link.send(m.Joining(done=False))
            join_process_group(trial, go.rendezvous, listener, a.rendezvous_timeout)
            # Here a hang of NCCL's has a time limit, but the task has not yet set its variables.
            if not (self.workspace.copy.exists and self.workspace.copy.snapshot.tunes_cuda):
                connect_devices(trial.device)
        self.link.send(m.Joining(done=True))
        trial.checkpoint = self.workspace.fetch_checkpoint(location.rank)
        session = open_session(a, trial, self.link, self.workspace)
        self._session = session
        enter_trial(session, command)
        on_session(session)
        self._in_task, trial.asked = True, False
        self.link.send(m.Phase("loading"))
        job, task = self.workspace.whole_job(), None
        if command:
            from sweep.integrations.command import call, ending

            task = call.command_task(job, a.params, session, (a, self._address))
        result = call_task(
            job,
            a.params,
            number=a.number,
            output_dir=trial.dir,
            code_dir=code_dir,
            rank=location.rank,
            on_start=self._on_start,
            instead=task,
            own_path=session.own_path,
        )
        session.flush()
        if command:
            self._settle_log()
            return ending.ending(result, a.metric, self.workspace.log(location.rank))
        objectives = planned_objective(a.job).metrics
        returned = plain_result(result, a.metric, objectives) if location.rank == 0 else None
        return m.Outcome("returned", returned=returned)

    def finish(self, outcome: m.Outcome) -> None:
        """Send the outcome, with all else that the rank has learnt."""
        outcome = with_findings(outcome, self._session)
        outcome = replace(outcome, used_output=self._used_output, in_task=self._in_task)
        if refusal := self.workspace.guard.refusal():  # whatever the task has made of it
            outcome = m.Outcome("misconfigured", refusal.text)
            outcome = m.Outcome("shared_path", refusal.key) if refusal.key else outcome
        self._settle_log()
        self.link.send(outcome)

    def _settle_log(self) -> None:
        with suppress(OSError, ValueError, RuntimeError):
            sys.stdout.flush()
        self._log.settle()

    def _on_start(self, output: Path) -> None:
        if self.location.rank == 0:
            self.workspace.note_output(output)
            self._used_output = str(used) if (used := self.workspace.leftovers()) else None
        self.link.send(m.Phase("busy"))

    def _open_log(self) -> None:
        a, rank = self.assignment, self.location.rank
        self.workspace.open(rank)
        redirect_output(self._log, self._echo if a.echo and rank == 0 else None)
        print(
            f"{failure.ATTEMPT_RULE} trial {a.number}, attempt {a.attempt}, seed {a.seed},",
            f"rank {rank} of {a.workers} on {socket.gethostname()}, {a.step} steps done",
            file=sys.stderr,
        )

    def _echo(self, lines: list[str]) -> None:
        with suppress(OSError):
            self.link.send(m.Printed(lines))

    def _announce_exit(self, status: int) -> None:
        """Send the outcome of a task that leaves by `os._exit`."""
        with suppress(OSError):
            self.finish(failure.from_exit(status & 0xFF))


def _flush_files() -> None:
    """Flush the files left open, since the interpreter will not shut down in order."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter):
            with suppress(OSError, ValueError, RuntimeError):
                thing.flush()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
