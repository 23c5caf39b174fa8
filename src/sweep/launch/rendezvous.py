"""Lets the ranks of one launch find each other.

Rank 0 leaves its address in a file that only the user can read. The others connect to it and stay
connected, so that each learns at once when rank 0 has ended, however it ended.
"""

import hashlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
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


class Lobby:
    """Admits the other ranks in the background, until all have come or it is closed."""

    def __init__(
        self, server: socket.socket, secret: str, expected: int, withdraw: Callable[[], None]
    ) -> None:
        self._peers: dict[int, Peer] = {}
        self._closed = False
        self._thread = threading.Thread(
            target=self._admit, args=(server, secret, expected, withdraw), daemon=True
        )
        self._thread.start()

    def wait(self, seconds: float) -> list[Peer]:
        """Give the ranks that have come, once all have or the time is up."""
        self._thread.join(seconds)
        return [peer for _, peer in sorted(self._peers.copy().items())]

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        for peer in self._peers.values():
            peer.channel.close()

    def _admit(
        self, server: socket.socket, secret: str, expected: int, withdraw: Callable[[], None]
    ) -> None:
        server.settimeout(0.2)
        with server:
            while len(self._peers) < expected and not self._closed:
                try:
                    channel = Channel(server.accept()[0])
                except (TimeoutError, ConnectionError):
                    continue
                offer = channel.receive(_HANDSHAKE_SECONDS)
                if secrets.compare_digest(str(offer.get("secret")).encode(), secret.encode()):
                    channel.send(welcome=True)
                    self._peers[offer["rank"]] = Peer(offer, channel)
                else:
                    channel.close()
        with suppress(SweepError):  # a file that stays leads nowhere
            withdraw()


@dataclass(frozen=True)
class Rendezvous:
    folder: Folder
    rank: Rank
    patience: float
    turn: int = 0  # how many sweeps this program has begun before

    @property
    def _name(self) -> str:
        # Two launches on one machine each may have the same run id and see the same folder.
        machine = socket.gethostname() if self.rank.local_size == self.rank.size else ""
        key = f"{self.rank.launcher} {self.rank.run} {machine} {self.turn}"
        return f".ranks-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    @contextmanager
    def host(self, ip: str, token: str) -> Iterator[Lobby]:
        """On rank 0: let the other ranks in. They are let go on the way out."""
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with socket.create_server((ip, 0), family=family, backlog=self.rank.size) as server:
            secret = secrets.token_hex(16)
            self._invite(ip=ip, port=server.getsockname()[1], secret=secret, token=token)
            withdraw = partial(self.folder.remove, self._name)
            with closing(Lobby(server, secret, self.rank.size - 1, withdraw)) as lobby:
                yield lobby

    def everyone(self, lobby: Lobby) -> list[Peer]:
        """Wait for all other ranks, and name those that do not come."""
        peers = lobby.wait(self.patience)
        if missing := sorted(set(range(1, self.rank.size)) - {p.offer["rank"] for p in peers}):
            raise SweepError(
                f"{self.rank.launcher} started {self.rank.size} ranks, but these did not join "
                f"within {self.patience:g} s: {', '.join(map(self.rank.name, missing))}.\n"
                f"{self._fixes()}"
            )
        return peers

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

    def _fixes(self) -> str:
        return (
            "Meet in a folder that all nodes share:   launch.meeting_dir=PATH\n"
            "Use a network that all nodes are on:     cluster.interface=NAME\n"
            f"Wait longer:                             launch.join_timeout={2 * self.patience:g}\n"
            "If this rank is meant to run alone:      launch.detect=false"
        )
