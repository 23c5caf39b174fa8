"""The commands that steer a sweep: `stop` and `add`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from sweep.config.job import Job
from sweep.errors import SweepError, UsageError
from sweep.record import requests
from sweep.record.folder import Folder
from sweep.record.journal import Follower, load_state
from sweep.record.location import open_folder
from sweep.record.lock import is_held
from sweep.record.requests import Request
from sweep.record.state import SweepState
from sweep.text import command, params_text, resume_command, status_text
from sweep.views.commands import folder_parser

_FOR_A_STOP, _FOR_A_POINT = 120.0, 5.0  # seconds to wait for the driver's answer


def stop(argv: Sequence[str]) -> int:
    parser = folder_parser("stop", "End a sweep so that it can be resumed, or one trial for good.")
    parser.add_argument("trial", metavar="TRIAL", type=int, nargs="?", help="its number")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)
    print(
        _stop_sweep(folder, state) if args.trial is None else _stop_trial(folder, state, args.trial)
    )
    return 0


def add(argv: Sequence[str]) -> int:
    parser = folder_parser("add", "Queue a point, to run next.")
    parser.add_argument(
        "values", metavar="KEY=VALUE", nargs="+", help="other swept keys get the winner's values"
    )
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)
    params = _point(folder, state, args.values)
    name = requests.send(folder, Request("add", params=params))
    print(f"Queued: {params_text(params)}")
    if same := next((trial for trial in state.trials if trial.params == params), None):
        print(f"Trial {same.number} has that point too.")
    if not (_wait(folder, lambda now: name in now.requests, _FOR_A_POINT) or is_held(folder)):
        print(f"It runs first when you go on:  {resume_command(folder.location)}")
    return 0


def _stop_sweep(folder: Folder, state: SweepState) -> str:
    if not is_held(folder):
        return f"No driver is running this sweep. It is {state.state}."
    requests.send(folder, Request("stop"))
    print("Waiting for the driver to end...", flush=True)
    _wait(folder, lambda _: False, _FOR_A_STOP)
    _check_answered(folder)
    return f"The sweep has stopped. Continue it with: {resume_command(folder.location)}"


def _stop_trial(folder: Folder, state: SweepState, number: int) -> str:
    if (trial := state.named_trial(number)).finished:
        return f"Trial {number} has ended already: it {status_text(trial.status)}."
    requests.send(folder, Request("stop", number))

    def gone(now: SweepState) -> bool:
        trial = now.trials[number]
        return trial.finished and all(attempt.ended for attempt in trial.attempts)

    if _wait(folder, gone, _FOR_A_STOP):
        return f"Trial {number} has ended."
    _check_answered(folder)
    return f"No driver is running this sweep. A resume will end trial {number}, and not run it."


def _check_answered(folder: Folder) -> None:
    if is_held(folder):
        raise SweepError(
            f"The driver has not finished that in {_FOR_A_STOP:g} s. The request stands. If the "
            "driver is frozen, kill it: nothing recorded is lost.\n"
            + command("status", folder.location)
        )


def _wait(folder: Folder, done: Callable[[SweepState], bool], seconds: float) -> bool:
    """Wait while a driver runs, and say whether its journal came to show this."""
    follower, deadline = Follower(folder), time.monotonic() + seconds
    while is_held(folder) and time.monotonic() < deadline:
        follower.poll()
        if done(follower.state):
            return True
        time.sleep(0.05 if folder.is_local else 0.3)
    return False


def _point(folder: Folder, state: SweepState, overrides: list[str]) -> dict[str, Any]:
    """Complete the given values to a point: from the winner, the config, or the range's middle."""
    from sweep.config.overrides import read_lines
    from sweep.config.point import own_values

    job = Job.from_dict(state.driver.job)
    space, faults = job.space, list[str]()
    lines = read_lines(overrides, faults)
    faults += [f"{line} is not one value." for line in lines if line.swept or line.prefix == "~"]
    given = {line.key: line.value for line in lines}
    others = state.best.params if state.best else {}
    if space.dimensions.keys() - given.keys() - others.keys():
        others = own_values(job) | others
    usable = {key: value for key, value in (others | given).items() if space.holds(key, value)}
    point = space.from_unit([0.5] * len(space.dimensions), usable)
    faults = faults or space.faults(point | given, partial=True)
    faults += [f"It breaks {text}." for text in space.broken(point)]
    if faults:
        widen = resume_command(folder.location, "KEY=interval(LOW,HIGH)")
        listed = "\n  ".join(["That point cannot be added:", *faults])
        raise UsageError(f"{listed}\nTo change the space first:  {widen}")
    return point
