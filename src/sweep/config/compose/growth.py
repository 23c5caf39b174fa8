"""Applies the overrides of a resume, some of which may change the space."""

from pathlib import Path
from typing import Any

from sweep.config.compose.build import sort_lines, with_overrides
from sweep.config.job import Job
from sweep.config.overrides import Line, read_lines
from sweep.config.snapshot import ConfigSnapshot


def resumed(stored: Job, overrides: list[str]) -> tuple[Job, Job]:
    """Give the job with all the overrides, and with only those that leave the space as it is."""
    sorted_out = [(text, _space_override(stored, text)) for text in overrides]
    ungrown = with_overrides(stored, [text for text, growth in sorted_out if not growth])
    if not (growths := [growth for _, growth in sorted_out if growth]):
        return ungrown, ungrown
    groups = (line.key.removeprefix("space.").split("@")[0] for line in read_lines(growths, []))
    on_disk = any(Path(f, group).is_dir() for group in groups for f in stored.snapshot.folders)

    def loader(snapshot: ConfigSnapshot) -> Any:
        """Read the options that the sweep has no copy of from where its config came."""
        from sweep.config.compose.shell import adapt_file
        from sweep.config.hydra_private import Loader, search_path

        folders = [Path(folder) for folder in snapshot.folders if Path(folder).is_dir()]
        return Loader(snapshot, search_path(folders), adapt_file if stored.native else None)

    return with_overrides(ungrown, growths, loader if on_disk else None), ungrown


def _space_override(job: Job, text: str) -> str | None:
    """Give the override that sets a domain, if this one is meant to."""
    ours, theirs = sort_lines(read_lines([text], []), [], job.native)
    if any(line.root == "space" and _sets(line) and line.value is not None for line in ours):
        return text
    for line in filter(_sets, theirs):
        if line.swept:
            return text
        if line.key in job.spec:  # it stays a dimension, so that earlier trials keep their values
            return f"{line.prefix}{line.key}=choice({line.text})"
    return None


def _sets(line: Line) -> bool:
    return line.prefix != "~"
