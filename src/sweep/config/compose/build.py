"""Builds a job from a dict, or from another job and overrides."""

import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.config import tree
from sweep.config.compose import optuna_keys, raw_settings
from sweep.config.compose.assemble import Assembler, check_keys, checked_space, stored_lines
from sweep.config.compose.draft import Draft
from sweep.config.job import Job
from sweep.config.overrides import Line, read_lines
from sweep.config.settings.keys import ROOTS
from sweep.config.settings.read import refuse
from sweep.config.settings.schema import DEFAULT_TRIALS
from sweep.config.sizes import with_sizes
from sweep.config.snapshot import ROOT, ConfigSnapshot
from sweep.config.task import with_task

MakeLoader = Callable[[ConfigSnapshot], Any]


def with_overrides(job: Job, overrides: list[str], loader: MakeLoader | None = None) -> Job:
    """Apply more overrides to a job, composing from the stored copy unless `loader` reads more."""
    stored = job
    draft = Draft(deepcopy(job.raw_settings), deepcopy(job.spec), set(job.added), set(job.pinned))
    draft.defaulted = set(job.defaulted)
    ours, theirs = sort_lines(read_lines(overrides, draft.faults), draft.faults, job.native)
    if not job.native:
        settings = [line for line in theirs if line.root in ROOTS[1:]]
        ours, theirs = ours + settings, [line for line in theirs if line not in settings]
    if any(line.key == "sweep.dir" for line in ours):
        job = replace(job, dir="")
    if any(line.key == "task" for line in ours):
        job = replace(job, pickled=None)
    if not theirs and all(line.root != "space" for line in ours):
        draft.override(ours, [])
        return settled(job, draft)
    from sweep.config.hydra_private import Loader

    draft.plain = stored_lines(job.snapshot)
    draft.override(ours, theirs)
    order = [*job.snapshot.order, *(line.key for line in theirs)]
    snapshot = replace(deepcopy(job.snapshot), order=order)
    assembler = Assembler(draft, snapshot, (loader or Loader)(snapshot), job.native)
    # A script may register the schemas that its config needs.
    config = assembler.finish() if job.native else with_task(stored, lambda _: assembler.finish())
    job = replace(job, config=config, snapshot=snapshot, groups=assembler.groups)
    return settled(replace(job, size_keys=[], sizes={}), draft)


def settled(job: Job, draft: Draft) -> Job:
    """Give the job a draft's settings and space, check them, and fix its folder."""
    if job.spec != draft.spec or any(
        tree.lookup(job.raw_settings, key) != tree.lookup(draft.raw_settings, key)
        for key in ("resources", "sweep.constraints")
    ):
        job = replace(job, size_keys=[], sizes={})
    job = replace(
        job,
        raw_settings=draft.raw_settings,
        spec=draft.spec,
        added=sorted(draft.added & set(draft.spec)),
        pinned=sorted(draft.pinned),
        defaulted=sorted(draft.defaulted),
    )
    unnamed = "sweep.metric" in job.defaulted or not tree.lookup(job.raw_settings, "sweep.metric")
    if unnamed and isinstance(tree.lookup(job.raw_settings, "sweep.pattern"), str):
        tree.assign(job.raw_settings, "sweep.metric", "score")
    settings = job.read_settings(draft.faults)
    refuse(draft.faults)
    if "sweep.trials" in job.defaulted:
        whole = settings.searcher.name == "grid" and job.space.size
        tree.assign(job.raw_settings, "sweep.trials", whole or DEFAULT_TRIALS)
    job = replace(job, dir=settings.sweep.dir)
    return with_sizes(job) if job.following and not job.sizes else job


def sort_lines(lines: list[Line], faults: list[str], native: bool) -> tuple[list[Line], list[Line]]:
    """Separate the overrides of our keys from those of the user's."""
    ours, theirs = [], []
    for line in lines:
        if not native and line.key.startswith(optuna_keys.PREFIX):
            ours += optuna_keys.as_lines(line, faults)
        elif native and line.root in (*ROOTS, "space"):
            ours.append(line)
        else:
            theirs.append(line)
    return ours, theirs


def job_from_dict(config: dict[str, Any], launch_dir: str | Path | None = None) -> Job:
    """Build a job from a dict. With no keys of the user's in it, the space adds its own."""
    ours, theirs = raw_settings.split(tree.plain(config))
    draft = Draft(faults=raw_settings.misspelt_roots(ours, theirs))
    draft.lay(ours)
    space = checked_space(draft, native=True)
    if not theirs:
        draft.added |= set(draft.spec)
    check_keys(draft, space, [({}, theirs)], [])
    snapshot = ConfigSnapshot(files={ROOT: {"package": None, "config": theirs}})
    return settled(Job(os.path.abspath(launch_dir or "."), {}, {}, theirs, snapshot), draft)
