"""The commands that find things: `logs` and `list`."""

import json
import os
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import asdict

from sweep.errors import UsageError
from sweep.record.journal import load_state, to_stderr
from sweep.record.location import open_folder
from sweep.text import command, printable, status_text
from sweep.views.listing import UNREADABLE, entries, table
from sweep.views.logs import chosen_trial, log_lines, ranks

_USUAL_PLACES = ("sweeps", "multirun")


def logs(argv: Sequence[str]) -> int:
    parser = ArgumentParser(prog="sweep logs", description="What a trial has written.")
    parser.add_argument("dir", metavar="DIR", help="the sweep's folder: a path or a bucket's URL")
    parser.add_argument("trial", metavar="TRIAL", type=int, help="the trial's number")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="go on until the trial or the sweep ends"
    )
    parser.add_argument("--rank", type=int, default=0, metavar="N", help="from 0 (default: 0)")
    parser.add_argument("--attempt", type=int, metavar="N", help="from 1 (default: all)")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    trial = chosen_trial(load_state(folder), args.trial, args.rank, args.attempt)
    if ranks(trial) > 1:
        to_stderr(f"Rank {args.rank} of ranks 0 to {ranks(trial) - 1}. --rank chooses another.")
    if trial.status == "running" and not folder.is_local:
        to_stderr("A bucket gets a log as each attempt ends, and rank 0's with each checkpoint.")
    empty = True
    for line in log_lines(folder, args.trial, args.rank, args.attempt, args.follow):
        print(line, flush=args.follow)
        empty = False
    if empty:
        trial = load_state(folder).trials[args.trial]
        cause = f": {printable(trial.cause)}" if trial.cause else "."
        to_stderr(
            f"No output is stored. Trial {trial.number} is {status_text(trial.status)}{cause}"
        )
    return 0


def list(argv: Sequence[str]) -> int:
    parser = ArgumentParser(prog="sweep list", description="The sweeps in a folder, newest first.")
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", help="a path or URL (default: sweeps and multirun)"
    )
    parser.add_argument("--json", action="store_true", help="as a JSON list")
    args = parser.parse_args(argv)
    if args.folder is None:
        found = [entry for name in _USUAL_PLACES for entry in entries(open_folder(name), name)]
    else:
        folder = open_folder(args.folder)
        if not (os.path.isdir(folder.location) if folder.is_local else folder.exists("")):
            raise UsageError(f"There is no folder {folder}. Name the one that holds your sweeps.")
        found = [*entries(folder)]
    found.sort(key=lambda entry: -(entry.started or 0))
    if args.json:
        print(json.dumps([asdict(entry) for entry in found], indent=1))
    elif found:
        print(*table(found, time.time()), sep="\n", flush=True)
        if broken := [entry.dir for entry in found if entry.state == UNREADABLE]:
            to_stderr(f"See why one is unreadable: {command('status', broken[0])}")
    else:
        where = args.folder or " or ".join(_USUAL_PLACES)
        to_stderr(f"No sweep is in {where}. To look elsewhere: sweep list FOLDER")
    return 0
