"""The commands that read a sweep: status, best, report and export."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence

from sweep.errors import SweepError
from sweep.record.checkpoints import best_checkpoint
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.views import lines
from sweep.views.status import status_json, status_lines, watch
from sweep.views.text import command, printable

FORMATS = ("csv", "parquet", "optuna")


def status(argv: Sequence[str]) -> int:
    parser = _parser("status", "The state of a running or ended sweep.")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="every trial and report, as JSON")
    form.add_argument("--watch", action="store_true", help="the live view, until the sweep stops")
    parser.add_argument("--all", action="store_true", help="list every trial, not just the leaders")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    try:
        state = watch(folder) if args.watch else load_state(folder)
    except KeyboardInterrupt:
        return 130
    if args.json:
        _write(status_json(folder, state))
    else:
        _print(status_lines(folder, state, args.all))
    return 0


def best(argv: Sequence[str]) -> int:
    parser = _parser("best", "The winning trial. Prints its overrides, quoted for a shell.")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--yaml", action="store_true", help="an experiment file that runs it")
    form.add_argument("--checkpoint", action="store_true", help="the path of its best checkpoint")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)
    trial = state.best
    if trial is None:
        raise SweepError(
            f"There is no winner: no trial that can win has reported {state.objective.metric}.\n"
            f"See what the trials did: {command('status', folder.location)}"
        )
    notes = lines.score_notes(state, trial)[1:] if args.checkpoint else []
    for line in (*notes, *lines.warning_lines(state)):
        print(line, file=sys.stderr)
    if args.checkpoint:
        checkpoint = best_checkpoint(folder, trial)
        if checkpoint is None:
            raise SweepError(
                f"The winner, trial {trial.number}, has no checkpoint: its task saved none at its "
                "best step, sweep.keep_best is 0, or the files were removed.\n"
                f"Train it again: {command('replay', folder.location, str(trial.number))}"
            )
        _print([printable(checkpoint) if sys.stdout.isatty() else checkpoint])
        return 0

    from sweep.views.winner import experiment_yaml, overrides_line

    _print([experiment_yaml(state, trial) if args.yaml else overrides_line(state, trial)])
    return 0


def report(argv: Sequence[str]) -> int:
    parser = _parser("report", "Write DIR/report.html, one file that opens offline.")
    parser.add_argument("--out", metavar="FOLDER", help="write it there instead")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)

    from sweep.views.html import write_report

    _print([printable(write_report(folder, state, open_folder(args.out) if args.out else None))])
    return 0


def export(argv: Sequence[str]) -> int:
    parser = _parser("export", "Write the trials and their reports to DIR/export.")
    parser.add_argument(
        "--format", action="append", choices=FORMATS, help="may be repeated (default: all)"
    )
    parser.add_argument("--out", metavar="FOLDER", help="write them there instead")
    parser.add_argument(
        "--track",
        nargs="*",
        metavar="OVERRIDE",
        help="instead, send the results to the sweep's tracker, or to one such as tracker=mlflow",
    )
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)
    if args.track is not None:
        from sweep.views.trackers import catch_up

        return 0 if catch_up(folder, state, args.track) else 1

    from sweep.views.export import write_exports

    target = open_folder(args.out or folder.uri("export"))
    _print(map(printable, write_exports(folder, state, args.format or FORMATS, target)))
    return 0


def _parser(name: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"sweep {name}", description=description)
    parser.add_argument("dir", metavar="DIR", help="the sweep's folder: a path or an s3:// URL")
    return parser


def _print(text: Iterable[str]) -> None:
    _write(f"{line}\n".encode(errors="backslashreplace") for line in text)


def _write(chunks: Iterable[bytes]) -> None:
    """Write UTF-8 whatever the locale, and stop quietly when the reader has had enough."""
    try:
        sys.stdout.flush()
        for chunk in chunks:
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.buffer.write(chunk)
            else:
                sys.stdout.write(chunk.decode())
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
