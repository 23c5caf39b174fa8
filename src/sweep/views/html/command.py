"""The `report` command."""

from argparse import ArgumentParser
from collections.abc import Sequence

from sweep.errors import UsageError
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.text import printable
from sweep.views.html import write_report

COMPARISON = "comparison.html"


def report(argv: Sequence[str]) -> int:
    parser = ArgumentParser(
        prog="sweep report",
        description="Write DIR/report.html, one file that opens offline. "
        f"Several sweeps are compared in ./{COMPARISON}.",
    )
    parser.add_argument(
        "dirs", nargs="+", metavar="DIR", help="a sweep's folder: a path or a bucket's URL"
    )
    parser.add_argument("--out", metavar="FOLDER", help="write it there instead")
    args = parser.parse_intermixed_args(argv)
    folders = {folder.location: folder for folder in map(open_folder, args.dirs)}
    if len(folders) < len(args.dirs):
        raise UsageError("A sweep is named twice. Name each folder once.")
    sources = [(folder, load_state(folder)) for folder in folders.values()]
    if len(sources) == 1:
        written = write_report(*sources[0], open_folder(args.out) if args.out else None)
    else:
        from sweep.views.html.page import page

        target = open_folder(args.out or ".")
        target.write_bytes(COMPARISON, page(sources))
        written = target.uri(COMPARISON)
    print(printable(written))
    return 0
