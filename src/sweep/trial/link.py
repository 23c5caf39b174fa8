"""The authenticated connections between a supervisor and the ranks of one attempt."""

import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any


@dataclass(frozen=True)
class Invitation:
    address: tuple[str, int]
    key: bytes


class Link:
    """One end of a connection. Any thread may send."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setblocking(True)
        self.connection = Connection(connected.detach())
        self._sending = threading.RLock()

    @classmethod
    def accept(cls, invitation: Invitation) -> "Link":
        link = cls(socket.create_connection(invitation.address, timeout=60))
        answer_challenge(link.connection, invitation.key)
        deliver_challenge(link.connection, invitation.key)
        # A forked data loader must not keep a dead rank's connection open.
        os.register_at_fork(after_in_child=link.connection.close)
        return link

    def send(self, message: object) -> None:
        with self._sending:
            self.connection.send(message)

    def ask(self, message: object) -> Any:
        self.send(message)
        return self.connection.recv()


class Switchboard:
    """Calls `hear(link, message)` for all that ranks say, and with None when a link drops."""

    def __init__(self, host: str, hear: Callable[[Link, Any], None]) -> None:
        self._server = socket.create_server((host, 0))
        self._hear = hear
        self.invitation = Invitation(self._server.getsockname()[:2], secrets.token_bytes(32))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread
        self._server.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                link = Link(self._server.accept()[0])
                threading.Thread(target=self._listen, args=(link,), daemon=True).start()

    def _listen(self, link: Link) -> None:
        with suppress(EOFError, OSError, AuthenticationError):
            deliver_challenge(link.connection, self.invitation.key)
            answer_challenge(link.connection, self.invitation.key)
            while True:
                self._hear(link, link.connection.recv())
        self._hear(link, None)
