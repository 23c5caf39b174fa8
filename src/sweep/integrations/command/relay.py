"""Passes the reports of a command's processes to a session that has no supervisor, as in replay."""

import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any, NamedTuple

from sweep.trial.metrics import plain_metrics, plain_numbers
from sweep.trial.session import CurrentTrial, Session

# What a session knows beside the numbers of a report.
_STATE = ("fit", "progress", "stage", "batch", "summary", "directions", "source", "returned")


class Relay(NamedTuple):
    """The way to the host's session."""

    address: str
    key: bytes
    settings: dict[str, Any]

    def open_session(self, trial: CurrentTrial) -> Session:
        """Make a session in another process, whose rank 0 reports through the host's."""
        host = Client(self.address, authkey=self.key)

        def send(*report: Any) -> Any:
            if trial.rank:
                return True
            state = {name: getattr(session, name) for name in _STATE}
            host.send((state | {"final": plain_numbers(session.final, None)}, report))
            return host.recv()

        def submit(step: int, metrics: Mapping[str, Any], kept: Path | None, last: bool) -> bool:
            return bool(send(step, plain_metrics(metrics, session.metric), kept, last))

        session = Session(trial, submit, flush=send, **self.settings)
        session.steps_done = host.recv()
        return session


def serve(session: Session) -> Relay:
    """Take the reports of other processes, for as long as this one lives."""
    key, lock = secrets.token_bytes(16), threading.Lock()
    listener = Listener(authkey=key)

    def attend(guest: Connection) -> None:
        with guest, suppress(EOFError, OSError):
            guest.send(session.steps_done)
            while True:
                state, report = guest.recv()
                with lock:
                    vars(session).update({k: v for k, v in state.items() if report or v})
                    if report:
                        session.steps_done, session.stopped = report[0], not session.submit(*report)
                guest.send(not session.stopped)

    def accept() -> None:
        while True:
            with suppress(EOFError, ConnectionError):
                threading.Thread(target=attend, args=(listener.accept(),), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    names = ("metric", "other_metrics", "smooths", "source")
    return Relay(str(listener.address), key, {name: getattr(session, name) for name in names})
