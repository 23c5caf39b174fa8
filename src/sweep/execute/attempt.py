"""Supervises one attempt: passes messages between its ranks and the driver, then cleans up."""

import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from queue import Empty, Queue
from typing import Any, Protocol

from sweep.errors import SweepError
from sweep.execute.gpu_meter import GpuMeter
from sweep.execute.link_server import LinkServer
from sweep.execute.meter import Meter
from sweep.execute.post_mortem import OUT_OF_MEMORY
from sweep.processes.tree import FENCE, end_tree
from sweep.trial import messages as m
from sweep.trial.link import Link, LinkAddress
from sweep.trial.output import STACK_SIGNAL
from sweep.trial.workspace import Workspace

_STOP_GRACE = 10.0  # for a pruned task's `finally` blocks
_SETTLE = 1.0  # for the rank that caused a failure to be heard
_MAX_LINES = 1000  # kept for a driver that is away; the log has them all
_BLAME = (
    *("disk_full", "misconfigured", "shared_path", "start_over", "unused_parameters"),
    *("damaged", "killed_for_memory", "failed", "lost"),
)


class Launcher(Protocol):
    """Starts the ranks of attempts, one attempt at a time."""

    host: str  # where they can reach the supervisor
    mark: int  # of the current attempt's process tree

    def launch(
        self,
        assignment: m.Assignment,
        link_address: LinkAddress,
        code_dir: str | None,
        on_exit: Callable[[m.Outcome], None],
    ) -> None:
        """Start an attempt's ranks.

        `on_exit` gives the outcome of ranks that ended without giving their own.
        """

    def post_mortem(self, rank: int) -> m.Outcome | None:
        """Find out why a rank hung up, if `on_exit` will not tell."""

    def finish(self, orderly: bool) -> None:
        """End the attempt's processes on this node. `orderly`: they are leaving anyway."""

    def close(self) -> None: ...


class Attempt:
    def __init__(
        self,
        assignment: m.Assignment,
        launcher: Launcher,
        on_node: Callable[..., Any],
        code_dir: str | None = None,
    ) -> None:
        self._assignment, self._launcher, self._on_node = assignment, launcher, on_node
        self._lines: deque[str] = deque(maxlen=_MAX_LINES)
        self._meter = Meter()
        self._inbox: Queue[tuple[Link | None, Any]] = Queue()
        self._server = LinkServer(launcher.host, self._receive)
        self._ranks: dict[Link, m.Hello] = {}
        self._guests: dict[Link, m.Outcome | None] = {}  # processes of a command, and their ends
        self._guest_errors: list[m.Outcome] = []  # in order: the first may have caused the rest
        self._reporter: Link | None = None  # that made the last report; None once it has left
        self._source = assignment.source
        self._joining: dict[int, bool] = {}
        self._outcomes: dict[int, m.Outcome] = {}
        self._waiting: dict[Link, m.Waiting] = {}
        self._asked: m.Waiting | None = None  # what is before the driver; None: the start
        self._cleared = assignment.step  # the last step after which the trial goes on
        self._verdicts: dict[m.Waiting, m.Verdict] = {}  # on the newest step
        self._starts_over: int | None = None  # rank 0's word, before its first report
        self._starting: list[Link] = []  # that wait for that word
        self._followers: set[Link] = set()  # guests that came after a report, and count on from it
        self._stopping = self._decided = False
        self._news: list[m.News] = []
        self._deadline: float | None = self._meter.clock() + assignment.rendezvous_timeout
        self._unclean: set[str] | None = None  # the nodes where processes may be left
        self._fenced = 0.0
        launcher.launch(
            assignment,
            self._server.link_address,
            code_dir,
            lambda outcome: self._inbox.put((None, outcome)),
        )

    def poll(self, timeout: float) -> list[m.News]:
        """Wait for news. Printed lines alone do not end the wait."""
        if self._decided and not self._news:
            if self.release():
                return [m.Released()]
            time.sleep(timeout)
            return self._printed()
        meter, until = self._meter, time.monotonic() + timeout
        while not self._news and (left := until - time.monotonic()) > 0:
            with suppress(Empty):
                self._hear(*self._inbox.get(timeout=min(left, _SETTLE / 4)))
            if not self._decided and self._deadline and meter.clock() > self._deadline:
                self._decide()
            if meter.sample(self._launcher.mark):
                break
        news, self._news = self._news, []
        return [meter.usage(), *self._printed(), *news]

    def tell(self, order: m.Verdict | m.Halt) -> None:
        if isinstance(order, m.Halt):
            if order.stacks:
                self._dump_stacks()
            self._stopping = True
            self._decide()
        elif not order.go_on:
            self._stopping = True
            self._meter.enter("start")
            self._shorten_deadline(0 if self._asked is None else _STOP_GRACE)
        elif self._asked is None:
            rendezvous = next((h.rendezvous for h in self._ranks.values() if h.rendezvous), None)
            for link in self._ranks:
                self._send(link, m.Go(rendezvous))
        else:
            step = self._asked.step
            self._verdicts = {w: v for w, v in self._verdicts.items() if w.step == step}
            self._verdicts[self._asked] = order
            self._cleared = self._cleared if order.again else step
            self._meter.enter("busy")
        self._answer_waiting()

    def release(self) -> bool:
        """End the attempt, and say whether its processes are surely gone. If not, ask again."""
        if self._unclean is None:
            self._server.close()
            self._launcher.finish(orderly=len(self._outcomes) == self._assignment.workers)
            self._unclean = {hello.worker.node for hello in self._ranks.values()}
            self._fenced = time.monotonic() + FENCE
        self._unclean = {node for node in self._unclean if not self._clean(node)}
        return not self._unclean

    def _clean(self, node: str) -> bool:
        try:
            if self._on_node(node, _clean_node, self._launcher.mark, self._assignment):
                return True
        except Exception:  # a node that is cut off ends them by itself
            return time.monotonic() > self._fenced
        if self._fenced:
            self._fenced = 0
            self._lines.append("(A process does not end when killed. Its slot waits for it.)")
        return False

    def _printed(self) -> list[m.News]:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        return [m.Printed(lines)] if lines else []

    def _receive(self, link: Link, message: Any) -> None:
        if isinstance(message, m.Printed):
            self._lines.extend(message.lines)
        else:
            self._inbox.put((link, message))

    def _hear(self, link: Link | None, message: Any) -> None:
        if link is None:
            return self._launcher_exited(message)
        if isinstance(message, m.Hello):
            self._ranks[link] = message
            if len(self._ranks) == self._assignment.workers:
                workers = [hello.worker for hello in self._ranks.values()]
                workers.sort(key=lambda worker: worker.rank)
                self._news.append(m.Started(workers, self._launcher.mark))
                if not self._assignment.logical_gpus:
                    here = [
                        gpu for w in workers if w.host == socket.gethostname() for gpu in w.gpus
                    ]
                    self._meter.gpus = GpuMeter(here, shared=self._assignment.gpus < 1)
        if link in self._ranks:
            self._hear_rank(link, self._ranks[link].worker.rank, message)
        elif isinstance(message, m.Guest):
            self._guests[link] = None
            if self._asked:
                self._followers.add(link)
            self._send(link, m.Admitted(self._cleared, self._source))
        elif link in self._guests:
            self._hear_guest(link, message)

    def _hear_guest(self, link: Link, message: Any) -> None:
        if isinstance(message, m.Outcome):
            self._guests[link] = message
            if message.kind != "returned":
                self._guest_errors.append(replace(message, in_task=True))
            self._send(link, m.Verdict(True))  # so its command cannot end before it is heard
        elif message is not None:
            self._hear_report(link, message)
        elif link is self._reporter:
            self._reporter = None
            self._answer_waiting()
            if self._stopping:  # or a shell script would go on to its next line
                self._shorten_deadline(0)

    def _hear_rank(self, link: Link, rank: int, message: Any) -> None:
        match message:
            case m.Joining(done):
                self._joining[rank] = done
                if sum(self._joining.values()) == self._assignment.workers and not self._outcomes:
                    self._deadline = None
            case m.Outcome():
                self._rank_ended(rank, message)
            case None if rank not in self._outcomes:
                if outcome := self._launcher.post_mortem(rank):
                    self._rank_ended(rank, outcome)
            case m.Phase() if rank:
                pass
            case _:
                self._hear_report(link, message)

    def _hear_report(self, link: Link, message: Any) -> None:
        match message:
            case m.Phase(name) if not self._stopping:
                self._meter.enter(name)
            case m.Step(step):
                self._meter.enter("verdict")
                self._asked = self._waiting[link] = m.Waiting(step, message.again)
                self._verdicts.pop(self._asked, None)  # another source has taken over
                self._cleared = min(self._cleared, step - 1)
                self._reporter, self._source = link, message.source
                self._news.append(message)
            case m.StartsOver() if link in self._followers:
                self._send(link, None)
            case m.StartsOver(answer):
                if answer is not None and self._starts_over is None:
                    self._starts_over = self._cleared = answer
                self._starting.append(link)
                self._answer_waiting()
            case m.Waiting():
                self._waiting[link] = message
                self._answer_waiting()
            case m.Stored() | m.Warned():
                self._news.append(message)

    def _launcher_exited(self, outcome: m.Outcome) -> None:
        """Note the launcher's exit, and wait a moment for a rank's own last word."""
        self._outcomes.setdefault(-1, outcome)
        self._shorten_deadline(_SETTLE)

    def _rank_ended(self, rank: int, outcome: m.Outcome) -> None:
        self._outcomes.setdefault(rank, replace(outcome, rank=rank))
        if self._outcomes.keys() >= set(range(self._assignment.workers)):
            self._outcomes.pop(-1, None)
            self._decide()
        elif outcome.kind in _BLAME or (self._stopping and rank == 0):
            self._shorten_deadline(_SETTLE)
        self._answer_waiting()

    def _answer_waiting(self) -> None:
        rank_zero_left = 0 in self._outcomes and self._outcomes[0].kind == "returned"
        rank_zero_left |= self._asked is not None and self._reporter is None
        while self._starting and (
            self._starts_over is not None or self._stopping or rank_zero_left
        ):
            self._send(self._starting.pop(), self._starts_over)
        for link, waiting in list(self._waiting.items()):
            cleared = waiting.step <= self._cleared
            if waiting in self._verdicts or cleared or self._stopping or rank_zero_left:
                plain = m.Verdict(cleared or not self._stopping)
                self._send(link, self._verdicts.get(waiting, plain))
                del self._waiting[link]

    def _decide(self) -> None:
        if self._decided:
            return
        self._decided = True
        outcomes = [self._outcomes[rank] for rank in sorted(self._outcomes, key=lambda r: r < 0)]
        guests = [outcome for outcome in self._guests.values() if outcome]
        if any(outcome.kind == "failed" for outcome in outcomes):  # a guest knows better why
            outcomes = self._guest_errors + outcomes
        blamed = [outcome for kind in _BLAME for outcome in outcomes if outcome.kind == kind]
        if self._stopping:
            libraries = outcomes[0].libraries if outcomes else ()
            self._news.append(m.Outcome("stopped", libraries=libraries))
        elif blamed:
            self._news.append(self._explained(blamed[0]))
        elif len(outcomes) == self._assignment.workers:
            self._news.append(reduce(_with_guest, guests, self._outcomes[0]))
        else:
            self._dump_stacks()
            self._news.append(m.Outcome("failed", self._missing_ranks()))

    def _explained(self, outcome: m.Outcome) -> m.Outcome:
        """Put a death down to memory, if the kernel has just killed for it. Also a loader's."""
        killed = outcome.kind == "lost" or "signal" in (outcome.cause or "")
        if killed and self._meter.saw_oom_kill():
            return replace(outcome, kind=OUT_OF_MEMORY.kind, cause=OUT_OF_MEMORY.cause)
        return outcome

    def _missing_ranks(self) -> str:
        expected = set(range(self._assignment.workers))
        missing = (
            expected - {hello.worker.rank for hello in self._ranks.values()}
            or expected - self._joining.keys()
            or {rank for rank in expected if not self._joining[rank]}
        )
        return (
            f"The rendezvous did not form within {self._assignment.rendezvous_timeout:g} s "
            f"(cluster.rendezvous_timeout): rank {', '.join(map(str, sorted(missing)))} "
            "did not join"
        )

    def _dump_stacks(self) -> None:
        for hello in self._ranks.values() if self._joining else ():  # else none has a log yet
            worker = hello.worker
            with suppress(Exception):
                self._on_node(worker.node, _dump_stack, self._assignment, worker.rank, worker.pid)

    def _shorten_deadline(self, seconds: float) -> None:
        self._deadline = min(self._deadline or float("inf"), self._meter.clock() + seconds)

    @staticmethod
    def _send(link: Link, message: object) -> None:
        with suppress(OSError):  # its death is heard through the inbox
            link.send(message)


def _with_guest(outcome: m.Outcome, guest: m.Outcome) -> m.Outcome:
    return replace(
        outcome,
        returned=outcome.returned or guest.returned,
        final=outcome.final | guest.final,
        final_steps=outcome.final_steps | guest.final_steps,
        directions=outcome.directions | guest.directions,
        unscored=outcome.unscored or guest.unscored,
        advice="\n".join(filter(None, [guest.advice, outcome.advice])),
    )


def _dump_stack(assignment: m.Assignment, rank: int, pid: int) -> None:
    """Have a rank write its stacks, and wait until its log has grown and come to rest."""
    log = Workspace(assignment).log(rank)
    before = latest = log.stat().st_size
    os.kill(pid, STACK_SIGNAL)
    for _ in range(40):
        time.sleep(0.05)
        previous, latest = latest, log.stat().st_size
        if before < previous == latest:
            return


def _clean_node(mark: int, assignment: m.Assignment) -> bool:
    if gone := end_tree(mark, patience=10):
        with suppress(SweepError, OSError):  # what counts has been stored already
            Workspace(assignment).close()
    return gone
