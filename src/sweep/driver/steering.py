"""Carries out the requests of `stop` and `add` while a sweep runs."""

import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from sweep.engine.decisions import Decisions
from sweep.errors import SweepError
from sweep.record import requests
from sweep.record.journal import Journal
from sweep.record.outage import briefly
from sweep.record.requests import Request

_ON_DISK, _IN_A_BUCKET = 0.2, 0.7  # seconds between two looks


class Steering:
    """Looks for requests in a thread, so that no report waits for the storage.

    A request to end the sweep that is among the `stale` ones was meant for an earlier driver.
    """

    def __init__(self, journal: Journal, decisions: Decisions, stale: Collection[str] = ()) -> None:
        self._vault = journal.vault
        self._folder, self._state, self._decisions = journal.folder, journal.state, decisions
        self._stale, self._done = stale, set(journal.state.requests)
        requests.open_inbox(self._folder)
        self._pending = requests.pending(self._folder)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sweep-requests", daemon=True)
        self.stopping = False

    def __enter__(self) -> Self:
        self.heed()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._thread.join()
        if self._done & self._pending.keys():
            self._look()

    def heed(self) -> None:
        for name, request in self._pending.items():
            if name not in self._done:
                self._carry_out(name, request)
                self._done.add(name)

    def _carry_out(self, name: str, request: Request) -> None:
        if request.ends_sweep:
            self.stopping |= name not in self._stale
        elif request.kind == "add":
            self._decisions.add(self._vault.real(request.params), name)
        elif request.trial is not None and 0 <= request.trial < len(self._state.trials):
            self._decisions.stop(request.trial, name)

    def _watch(self) -> None:
        while not self._closed.wait(_ON_DISK if self._folder.is_local else _IN_A_BUCKET):
            self._look()

    def _look(self) -> None:
        with suppress(SweepError, OSError), briefly():  # the journal says what is wrong
            self._pending = found = requests.pending(self._folder)
            for name in found.keys() & set(self._done):
                requests.discard(self._folder, name)
