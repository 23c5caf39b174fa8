"""Checks whether a sweep may go on under a changed configuration."""

import shlex
from collections.abc import Collection
from operator import attrgetter
from typing import Any

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.secrets.mask import Mask
from sweep.config.settings.keys import SETTINGS, defaults
from sweep.config.settings.read import show
from sweep.errors import UsageError
from sweep.space import Choice
from sweep.text import resume_command

_SHOWN = 20
_UNRECORDED = ("sweep.dir", "sweep.retry_failed")


def differs(stored: Job, new: Job, free: Collection[str] = ()) -> bool:
    return bool(changed_keys(stored, new, free))


def all_changes(stored: Job, new: Job) -> dict[str, tuple[str | None, str | None]]:
    """List each setting, key and dimension that differs, as it was and as it is."""

    def texts(job: Job) -> dict[str, str]:
        settings = tree.leaves(tree.merged(defaults(), job.raw_settings))
        found = {key: show(value) for key, value in settings if key not in _UNRECORDED}
        found["pruner.name"] = show(job.settings.pruner.name)
        return {key: text for key, (text, _) in _meaning(job).items()} | found

    before, after = texts(stored), texts(new)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def changed_keys(stored: Job, new: Job, free: Collection[str] = ()) -> list[str]:
    """List what differs and bears on scores, except for the `free` keys."""
    before, after = _meaning(stored), _meaning(new)
    free = [*free, *new.settings.sweep.neutral_keys]
    if stored.settings.sweep.repeats == 1:
        free.append("sweep.repeat_key")
    return [
        key
        for key in before | after
        if before.get(key) != after.get(key) and not any(tree.is_under(key, k) for k in free)
    ]


def check_continuation(
    stored: Job, new: Job, free: Collection[str] = (), finished: bool = False
) -> None:
    """Refuse, with a diff, a change under which old and new scores would mean different things."""
    as_it_was = f"Continue it as it was:                {resume_command(new.dir)}"
    if finished:
        status = shlex.join(["python", "-m", "sweep", "status", new.dir])
        as_it_was = f"See its results:                      {status}"
    if (repeats := stored.settings.sweep.repeats) > new.settings.sweep.repeats:
        raise UsageError(
            f"The points in {new.dir} have {repeats} repeats each, and a resume can only raise "
            f"that.\n{as_it_was}"
        )
    if not (changed := changed_keys(stored, new, free)):
        return
    before, after = _meaning(stored), _meaning(new)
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
                as_it_was,
                *_ways_to_change(new, changed),
                f"Start a new sweep:                    {folder}=NEW",
                f"Start one that knows these results:   {folder}=NEW "
                + shlex.quote(f"{start}.warm_start={where}"),
            ]
        )
    )


def _ways_to_change(job: Job, changed: list[str]) -> list[str]:
    lines = []
    if any(key.startswith("space.") for key in changed):
        resume = resume_command(job.dir, "KEY=interval(LOW,HIGH)")
        lines.append(f"Change its space:                     {resume}")
    ours = (*SETTINGS.keys() - {"sweep.command"}, "space")
    if theirs := [
        k for k in changed if " " not in k and not any(tree.is_under(k, o) for o in ours)
    ]:
        keys = ",".join([*job.settings.sweep.neutral_keys, *theirs[:_SHOWN]])
        setting = "sweep.neutral_keys" if job.native else "hydra.sweeper.neutral_keys"
        lines.append(f"If that cannot affect a score, add:   {shlex.quote(f'{setting}=[{keys}]')}")
    return lines


def _meaning(job: Job) -> dict[str, tuple[str, Any]]:
    """List what bears on scores. By key: the text to show, and any more that must be equal."""
    fixed = (key for key, setting in SETTINGS.items() if setting.fixed)
    values = {key: attrgetter(key)(job.settings) for key in fixed}
    options = job.settings.sweep
    values["sweep.repeat_key"] = options.repeat_key
    if options.others:
        names, directions = zip((options.metric, options.direction), *options.others, strict=True)
        values |= {"sweep.metric": names, "sweep.direction": directions}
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
    values = Mask().data(values)  # a secret may be renewed
    meaning: dict[str, tuple[str, Any]] = {key: (show(v), None) for key, v in values.items()}
    for key, text in job.space.describe():
        dimension = job.space.dimensions[key]
        exact = show(dimension.values) if isinstance(dimension, Choice) else dimension
        meaning[f"space.{key}"] = (text, exact)
    return meaning
