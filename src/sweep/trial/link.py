"""The authenticated connections between a supervisor and the ranks of one attempt."""

import os
import socket
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any


@dataclass(frozen=True)
class LinkAddress:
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
    def accept(cls, link_address: LinkAddress) -> "Link":
        link = cls(socket.create_connection(link_address.address, timeout=60))
        answer_challenge(link.connection, link_address.key)
        deliver_challenge(link.connection, link_address.key)
        # A forked data loader must not keep a dead rank's connection open.
        os.register_at_fork(after_in_child=link.connection.close)
        return link

    def send(self, message: object) -> None:
        with self._sending:
            self.connection.send(message)

    def ask(self, message: object) -> Any:
        self.send(message)
        return self.connection.recv()
