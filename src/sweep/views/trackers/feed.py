"""The process that follows a journal and keeps a tracker level with it.

Its input is a line of JSON (folder, options), and later any line, which asks it to catch up and
exit. If its input closes, the driver has died. Its output is notices for the user.
"""

import hashlib
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sweep.config.secrets.mask import mask_of
from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.journal import Follower
from sweep.record.location import open_folder
from sweep.record.state import SweepState, Trial
from sweep.text import clip, printable
from sweep.views.lines import sweep_name
from sweep.views.trackers.base import Run, Source, Tracker
from sweep.views.trackers.options import local_dir

PAUSE = 2
PAUSE_AFTER_FAILURE = 20
FAILURES_A_ROUND = 3
LEDGER = "sent.json"


@dataclass
class _Open:
    run: Run
    newest: ev.Reported | None = None  # of those sent through it


class Feed:
    """Sends trials to a tracker.

    The ledger only spares it from opening runs that are whole: no point depends on it.
    """

    def __init__(self, folder: Folder, options: Mapping[str, Any], state: SweepState) -> None:
        first = state.drivers[0]
        directory = local_dir(folder, options)
        identity = _digest(first.time, first.host, first.pid)
        source = Source(identity, sweep_name(folder), first.metric, directory, options)
        self._tracker: Tracker = import_module(f"{__package__}.{options['name']}").Tracker(source)
        self._files, self._key = Folder(directory), _digest(identity, self._tracker.destination)
        self._whole: dict[str, str] = {}
        with suppress(OSError, ValueError, KeyError):
            self._whole = json.loads(self._files.read_bytes(LEDGER))[self._key]
        self._open: dict[int, _Open] = {}
        self._due = dict.fromkeys(range(len(state.trials)))

    def note(self, events: list[ev.Event]) -> None:
        self._due |= {event.trial: None for event in events if hasattr(event, "trial")}

    def send(self, state: SweepState, closing: bool) -> None:
        """Send what is due. A trial that fails goes to the back, so that it holds up no other."""
        if closing:
            self._due |= dict.fromkeys(self._open)
        errors, before = [], dict(self._whole)
        for number in list(self._due):
            del self._due[number]
            try:
                self._send_trial(state.trials[number], closing)
            except Exception as error:
                self._open.pop(number, None)
                self._due[number] = None
                errors.append(error)
                if len(errors) == FAILURES_A_ROUND:
                    break
        if self._whole != before:
            self._files.write_bytes(LEDGER, json.dumps({self._key: self._whole}).encode())
        if errors:
            raise errors[0]

    def _send_trial(self, trial: Trial, closing: bool) -> None:
        mark = f"{trial.status} {len(trial.attempts)} {len(trial.reports)}"
        held = self._open.get(trial.number)
        if not held and (trial.status == "pending" or self._whole.get(str(trial.number)) == mark):
            return
        if held and self._tracker.rewrites and held.newest and held.newest not in trial.reports:
            held.run.close(trial)
            held = None
        held = self._open[trial.number] = held or _Open(self._tracker.open(trial))
        sent = held.newest.step if held.newest else held.run.last_step
        if new := [report for report in trial.reports if report.step > sent]:
            held.run.log(new)
            held.newest = new[-1]
        if trial.finished or trial.status == "paused" or closing:
            self._open.pop(trial.number).run.close(trial)
            self._whole[str(trial.number)] = mark


def follow(
    folder: Folder, options: Mapping[str, Any], finish: threading.Event, say: Callable[[str], None]
) -> bool:
    """Feed the tracker until told to finish, and say whether it then has everything."""
    follower, feed, failing = Follower(folder), None, False
    mask = mask_of(None)
    while True:
        closing = finish.is_set()
        try:
            events = follower.poll()
            if follower.state.drivers:
                feed = feed or Feed(folder, options, follower.state)
                feed.note(events)
                feed.send(follower.state, closing)
            failing = False
        except Exception as error:
            print(mask.text(traceback.format_exc()), file=sys.stderr)
            if not failing:
                cause = clip(printable(mask.text(f"{type(error).__name__}: {error}")), 300)
                say(f"Tracker {options['name']} failed, which does not affect the sweep: {cause}")
            failing = True
        if closing:
            return not failing
        finish.wait(PAUSE_AFTER_FAILURE if failing else PAUSE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def main() -> int:
    notices = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    orders = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(2, 1)  # the libraries' chatter goes to the log, and their prompts get no answer
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in signal.SIGTERM, signal.SIGUSR1:  # Slurm signals every process of a job
        signal.signal(name, lambda *_: None)
    location, options = json.loads(orders.readline())
    if options["name"] == "tensorboard":  # tensorboardX loads torch, for a type annotation
        sys.modules["torch"] = None  # type: ignore[assignment]
    finish = threading.Event()

    def obey() -> None:
        for _ in orders:
            finish.set()
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=obey, daemon=True).start()
    level = follow(open_folder(location), options, finish, lambda text: print(text, file=notices))
    return 0 if level else 1


if __name__ == "__main__":
    sys.exit(main())
