"""The commands that read a sweep: status, best, report and export."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence

from sweep.errors import SweepError
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState, Trial
from sweep.text import command, printable
from sweep.views import lines, standings
from sweep.views.failed_ahead import failed_ahead
from sweep.views.html.command import report as report
from sweep.views.status import status_json, status_lines, watch

FORMATS = ("csv", "parquet", "optuna")


def status(argv: Sequence[str]) -> int:
    parser = folder_parser("status", "The state of a running or ended sweep.")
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
    parser = folder_parser(
        "best", "The winner, or the front. Prints overrides, quoted for a shell."
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--yaml", action="store_true", help="an experiment file that runs it")
    form.add_argument(
        "--checkpoint", action="store_true", help="the path of its best checkpoint, or files"
    )
    form.add_argument("--command", action="store_true", help="its whole command, ready to run")
    form.add_argument("--to", metavar="PATH", help="copy its model there, with config and scores")
    parser.add_argument("--trial", type=int, metavar="N", help="this one, as of a front")
    args = parser.parse_args(argv)
    folder = open_folder(args.dir)
    state = load_state(folder)
    trials = _chosen(folder, state, args.trial)
    notes = lines.score_notes(state, trials[0]) if args.checkpoint or args.to else []
    notes = failed_ahead(folder, state) + [note for note in notes if note == lines.LAST_CHECKPOINT]
    for line in notes + lines.warning_lines(state):
        print(line, file=sys.stderr)
    if args.checkpoint or args.to:
        from sweep.views.model import copy_model, model_place

        paths = [model_place(folder, trial) for trial in trials]
        for index, trial in enumerate(trials if args.to else ()):
            target = os.path.join(args.to, str(trial.number)) if len(trials) > 1 else args.to
            paths[index] = str(copy_model(folder, state, trial, paths[index], target))
        _print(map(printable, paths) if sys.stdout.isatty() else paths)
        return 0

    from sweep.views.winner import command_to_run, experiment_yaml, overrides_line

    if args.command:
        _print(command_to_run(folder, state, trial) for trial in trials)
    elif args.yaml:
        _print(["\n---\n".join(experiment_yaml(state, trial) for trial in trials)])
    elif state.objective.others and args.trial is None:
        _print(
            f"{overrides_line(state, t)}  # trial {t.number}: {lines.score_text(state, t)}"
            for t in trials
        )
    else:
        _print([overrides_line(state, trials[0])])
    return 0


def _chosen(folder: Folder, state: SweepState, number: int | None) -> list[Trial]:
    """Give the trial that is asked for, or else the front, or the winner."""
    if number is not None:
        return [state.named_trial(number)]
    if trials := state.study.front() or state.study.ranking()[:1]:
        return trials
    why = f": no trial that can win has reported {state.objective.metric}."
    if near := standings.no_winner_lines(state):
        why = ". " + "\n".join(near)
    raise SweepError(
        f"There is no winner{why}\nSee what the trials did: {command('status', folder.location)}"
    )


def export(argv: Sequence[str]) -> int:
    parser = folder_parser("export", "Write the trials and their reports to DIR/export.")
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

        if caught_up := catch_up(folder, state, args.track):
            print("The tracker has all results.", file=sys.stderr)
        return 0 if caught_up else 1

    from sweep.views.export import write_exports

    target = open_folder(args.out or folder.uri("export"))
    _print(map(printable, write_exports(folder, state, args.format or FORMATS, target)))
    return 0


def folder_parser(name: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"sweep {name}", description=description)
    parser.add_argument("dir", metavar="DIR", help="the sweep's folder: a path or a bucket's URL")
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
