"""Finds a trial's stored checkpoint, and checks that it is whole."""

import tempfile
import zipfile
from pathlib import Path

from sweep.record.checksums import has_changed
from sweep.record.events import Reported
from sweep.record.folder import Folder
from sweep.record.trial import Trial


def best_checkpoint(folder: Folder, trial: Trial) -> str | None:
    """Give the path or URL of the checkpoint that goes with the trial's score, if it was kept."""
    paths = (run.best_report.checkpoint for run in trial.runs or [trial] if run.best_report)
    return next((folder.uri(path) for path in paths if path and folder.exists(path)), None)


def damage_in_content(folder: Folder, report: Reported) -> str | None:
    """As `damage`, but read every byte."""
    if (fault := damage(folder, report)) or not (report.checksum and report.checkpoint):
        return fault
    with tempfile.TemporaryDirectory() as scratch, folder.explained("read", report.checkpoint):
        changed = has_changed(folder.fetch(report.checkpoint, Path(scratch)), report.checksum)
    return "does not match its checksum" if changed else None


def damage(folder: Folder, report: Reported) -> str | None:
    """Say what a listing shows to be wrong with a report's checkpoint. Added files do no harm."""
    path = report.checkpoint or ""
    files, size = folder.size(path)
    if not files and not folder.exists(path):
        return "is gone"
    if report.size is None:  # format 1
        return "is cut short" if not size or _has_torn_archive(folder, path) else None
    had_files, had = report.size
    if files < had_files:
        return f"has {files} of its {had_files} files"
    if size < had or (size > had and files == had_files):
        return f"has {size:,} bytes, and was written with {had:,}"
    return None


def _has_torn_archive(folder: Folder, path: str) -> bool:
    """Look for a file of `torch.save` that lacks its end."""
    for file in Path(folder.uri(path)).rglob("*") if folder.is_local else ():
        if file.suffix in (".ckpt", ".pt", ".pth") and file.is_file():
            with file.open("rb") as opened:
                if b"PK\x03\x04".startswith(opened.read(4)) and not zipfile.is_zipfile(opened):
                    return True
    return False
