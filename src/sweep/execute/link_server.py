"""Accepts the connections of an attempt's ranks."""

import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import answer_challenge, deliver_challenge
from typing import Any

from sweep.trial.link import Link, LinkAddress


class LinkServer:
    """Calls `hear(link, message)` for all that ranks say, and with None when a link drops."""

    def __init__(self, host: str, hear: Callable[[Link, Any], None]) -> None:
        self._server = socket.create_server((host, 0))
        self._hear = hear
        self.link_address = LinkAddress(self._server.getsockname()[:2], secrets.token_bytes(32))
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
            deliver_challenge(link.connection, self.link_address.key)
            answer_challenge(link.connection, self.link_address.key)
            while True:
                self._hear(link, link.connection.recv())
        self._hear(link, None)
