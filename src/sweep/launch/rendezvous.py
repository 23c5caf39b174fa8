"""Lets the ranks of one launch find each other.

Rank 0 leaves its address in a file that only the user can read. The others connect to it and stay
connected, so that each learns at once when rank 0 has ended, however it ended.
"""

import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sweep.errors import SweepError
from sweep.launch.detect import Rank
from sweep.record.folder import Folder

Message = dict[str, Any]
_HANDSHAKE_SECONDS = 10


class Channel:
    """JSON messages over a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._reader = connection.makefile("rb")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def send(self, **message: Any) -> None:
        with suppress(OSError):  # the next `receive` finds the other end gone
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> Message:
        """Read a message. It is empty if the other end is gone, is late, or is not one of us."""
        self.socket.settimeout(None if timeout is None else max(timeout, 0.01))
        with suppress(OSError, ValueError):
            if isinstance(message := json.loads(self._reader.readline(2**20)), dict):
                return message
        return {}

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
        self._reader.close()
        self.socket.close()


@dataclass(frozen=True)
class Peer:
    offer: Message
    channel: Channel


@dataclass(frozen=True)
class Rendezvous:
    folder: Folder
    rank: Rank
    patience: float

    @property
    def _name(self) -> str:
        # Two launches on one machine each may have the same run id and see the same folder.
        machine = socket.gethostname() if self.rank.local_size == self.rank.size else ""
        key = f"{self.rank.launcher} {self.rank.run} {machine}"
        return f".ranks-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    @contextmanager
    def host(self, ip: str, token: str) -> Iterator[list[Peer]]:
        """On rank 0: wait for all other ranks. They are let go on the way out."""
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with ExitStack() as stack:
            with socket.create_server((ip, 0), family=family, backlog=self.rank.size) as server:
                secret = secrets.token_hex(16)
                self._invite(ip=ip, port=server.getsockname()[1], secret=secret, token=token)
                try:
                    peers = self._admit(server, secret, stack)
                finally:
                    self.folder.remove(self._name)
            yield peers

    @contextmanager
    def attend(self, offer: Message) -> Iterator[tuple[Channel, str]]:
        """On any other rank: connect to rank 0. Yields the channel, and the cluster's token."""
        deadline = time.monotonic() + self.patience
        problem = f"it left no word in {self.folder}"
        while time.monotonic() < deadline:
            try:
                self.folder.list()  # NFS otherwise remembers for a minute that the file was absent
                word = json.loads(self.folder.read_bytes(self._name))
                channel = Channel(socket.create_connection((word["ip"], word["port"]), 5))
            except FileNotFoundError:
                pass
            except OSError as error:  # or the file is that of an earlier launch
                problem = f"it does not answer at {word['ip']}:{word['port']} ({error})"
            else:
                try:
                    channel.send(secret=word["secret"], **offer)
                    if channel.receive(_HANDSHAKE_SECONDS).get("welcome"):
                        yield channel, word["token"]
                        return
                finally:
                    channel.close()
            time.sleep(0.2)
        raise SweepError(
            f"Rank {self.rank.rank} on {socket.gethostname()} did not reach rank 0 within "
            f"{self.patience:g} s: {problem}.\n{self._fixes()}"
        )

    def _invite(self, **word: Any) -> None:
        if self.folder.is_local:
            with self.folder.explained("create", ""):
                os.makedirs(self.folder.location, exist_ok=True)
        mask = os.umask(0o077)
        try:
            self.folder.write_bytes(self._name, json.dumps(word).encode())
        finally:
            os.umask(mask)

    def _admit(self, server: socket.socket, secret: str, stack: ExitStack) -> list[Peer]:
        deadline = time.monotonic() + self.patience
        peers: dict[int, Peer] = {}
        while missing := [rank for rank in range(1, self.rank.size) if rank not in peers]:
            server.settimeout(max(deadline - time.monotonic(), 0.01))
            try:
                channel = Channel(server.accept()[0])
            except TimeoutError:
                raise SweepError(
                    f"{self.rank.launcher} started {self.rank.size} ranks, but these did not join "
                    f"within {self.patience:g} s: {', '.join(map(self.rank.name, missing))}.\n"
                    f"{self._fixes()}"
                ) from None
            stack.callback(channel.close)
            offer = channel.receive(_HANDSHAKE_SECONDS)
            if secrets.compare_digest(str(offer.get("secret")).encode(), secret.encode()):
                peers[offer["rank"]] = Peer(offer, channel)
                channel.send(welcome=True)
        return [peers[rank] for rank in sorted(peers)]

    def _fixes(self) -> str:
        return (
            "Meet in a folder that all nodes share:   launch.meeting_dir=PATH\n"
            "Use a network that all nodes are on:     cluster.interface=NAME\n"
            f"Wait longer:                             launch.join_timeout={2 * self.patience:g}\n"
            "If no launcher started this program:     launch.detect=false"
        )
