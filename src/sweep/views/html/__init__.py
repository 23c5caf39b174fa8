"""The report: one HTML file that holds its data, its style and plotly."""

from sweep.record.folder import Folder
from sweep.record.state import SweepState

NAME = "report.html"


def write_report(folder: Folder, state: SweepState, target: Folder | None = None) -> str:
    """Write the report, into the sweep's folder unless told otherwise, and say where it is."""
    from sweep.views.html.page import page  # too slow for a driver's start

    target = target or folder
    target.write_bytes(NAME, page([(folder, state)]))
    return target.uri(NAME)
