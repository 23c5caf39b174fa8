"""Checks whether a sweep may go on under a changed configuration."""

import shlex
from operator import attrgetter
from typing import Any

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.settings.keys import SETTINGS
from sweep.config.settings.read import show
from sweep.errors import UsageError
from sweep.space import Choice

_SHOWN = 20


def differs(stored: Job, new: Job) -> bool:
    return _meaning(stored) != _meaning(new)


def check_continuation(stored: Job, new: Job) -> None:
    """Refuse, with a diff, a change under which old and new scores would mean different things."""
    before, after = _meaning(stored), _meaning(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    if not changed:
        return
    lines = [
        f"  {sign} {key}: {side[key][0]}"
        for key in changed[:_SHOWN]
        for sign, side in (("-", before), ("+", after))
        if key in side
    ]
    if len(changed) > _SHOWN:
        lines.append(f"  and {len(changed) - _SHOWN} more")
    where = new.dir
    folder, start = ("sweep.dir", "sweep") if new.native else ("hydra.sweep.dir", "hydra.sweeper")
    raise UsageError(
        "\n".join(
            [
                f"{where} holds a different sweep (- stored, + asked for), "
                "whose scores would not compare with the new ones:",
                *lines,
                f"Continue it as it was:                {shlex.join(['sweep', 'resume', where])}",
                f"Start a new sweep:                    {folder}=NEW",
                f"Start one that knows these results:   {folder}=NEW "
                + shlex.quote(f"{start}.warm_start={where}"),
            ]
        )
    )


def _meaning(job: Job) -> dict[str, tuple[str, Any]]:
    """List what bears on scores. By key: the text to show, and any more that must be equal."""
    fixed = (key for key, setting in SETTINGS.items() if setting.fixed)
    values = {key: attrgetter(key)(job.settings) for key in fixed}
    for key, value in tree.leaves(job.config):
        always_swept = (
            k for k in job.spec if k not in job.groups and k not in job.space.conditions
        )
        if not any(tree.is_under(key, name) for name in always_swept):
            values[key] = value
    for name, file in job.snapshot.files.items():
        if any(name.startswith(f"{key.split('@')[0]}/") for key in job.groups):
            contents = file["config"] if isinstance(file["config"], dict) else {"": file["config"]}
            values |= dict(tree.leaves(contents, f"{name}.yaml "))
    meaning: dict[str, tuple[str, Any]] = {key: (show(v), None) for key, v in values.items()}
    for key, text in job.space.describe():
        dimension = job.space.dimensions[key]
        exact = show(dimension.values) if isinstance(dimension, Choice) else dimension
        meaning[f"space.{key}"] = (text, exact)
    return meaning
