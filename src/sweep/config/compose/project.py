"""Builds a job from a @hydra.main program that was started with `-m hydra/sweeper=sweep`."""

import inspect
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweep.config import entry, tree
from sweep.config.compose import optuna_keys
from sweep.config.compose.assemble import Assembler
from sweep.config.compose.build import settled, sort_lines
from sweep.config.compose.draft import Draft
from sweep.config.hydra_private import Loader, as_current, frozen_times
from sweep.config.job import Job
from sweep.config.overrides import Line, read_lines
from sweep.config.resolve import without_variables
from sweep.config.snapshot import ConfigSnapshot, hydra_errors
from sweep.errors import UsageError


def project_job(loader: ConfigLoader, function: entry.Task, master: DictConfig) -> Job:
    """Build the job. `master` is the config that Hydra composed, without the swept overrides."""
    hydra, launch_dir = master.hydra, os.getcwd()
    location = _sweep_dir(master)
    typed = tree.plain(hydra.overrides.hydra) + tree.plain(hydra.overrides.task)
    draft = Draft()
    ours, theirs = sort_lines(read_lines(typed, draft.faults), draft.faults, native=False)
    snapshot = ConfigSnapshot(
        config_name=hydra.job.config_name,
        job_name=hydra.job.name,
        version_base=hydra.runtime.version_base,
        now=frozen_times(master),
        order=[line.key for line in theirs],
    )
    script = entry.running_script(launch_dir)
    copier = Loader(snapshot, loader.get_search_path(), keep_schemas=not script)
    assembler = Assembler(draft, snapshot, copier, native=False)
    if script:
        script.reached(function)
    draft.lay({"task": _task_name(function, script), "sweep": {"metric": None}})
    draft.lay(optuna_keys.as_layer(_sweeper_node(assembler, theirs, typed, master), draft.faults))
    draft.override(ours, theirs)
    config = assembler.finish()
    job = Job(launch_dir, {}, {}, config, snapshot, groups=assembler.groups, native=False)
    pickled = None if script else entry.pickled(function, launch_dir)
    job = replace(job, script=script, pickled=pickled).with_dir(location)
    try:
        job = settled(job, draft)
    except UsageError as error:
        folders = [
            source.path for source in hydra.runtime.config_sources if source.schema == "file"
        ]
        paths = (Path(folder, f"{name}.yaml") for folder in folders for name in snapshot.files)
        message = optuna_keys.as_typed(str(error))
        raise UsageError(optuna_keys.with_lines(message, filter(Path.is_file, paths))) from None
    if not hydra.launcher._target_.endswith(".BasicLauncher"):
        print("hydra/launcher has no effect: trials run on Ray.", file=sys.stderr)
    if "${" not in repr(job.raw_settings):
        return job
    # `status` and `resume` read the settings without the project's resolvers.
    whole = OmegaConf.create(config | {"hydra": {"sweeper": job.raw_settings}})
    settings = without_variables(whole)["hydra"]["sweeper"]
    settings["resources"] |= {name: job.raw_settings["resources"][name] for name in job.following}
    return replace(job, raw_settings=settings)


def _sweep_dir(master: DictConfig) -> str:
    with as_current(master), hydra_errors():
        return str(master.hydra.sweep.dir)


def _sweeper_node(
    assembler: Assembler, theirs: list[Line], typed: list[str], master: DictConfig
) -> tree.Tree:
    """Read `hydra.sweeper` from the files, less the Optuna keys that the shell overrides."""
    selected = filter(assembler.loader.selects, theirs)
    node = assembler.compose(selected, skip_missing=True)["hydra"]["sweeper"]
    for line in typed:
        key = line.lstrip("+~").split("=")[0]
        if key.startswith(optuna_keys.PREFIX):
            optuna_keys.take_back(node, key.removeprefix(optuna_keys.PREFIX))
    # As in `seed: ${seed}`, null and -1 mean the same behind an interpolation.
    for key, text in list(tree.leaves(node)):
        if "${" in str(text) and key.split(".")[0] not in ("params", "search_space", "space"):
            with as_current(master), suppress(OmegaConfBaseException):
                value = OmegaConf.select(master.hydra.sweeper, key, default=text)
                if value in (None, -1) or key == "sampler._target_":
                    tree.assign(node, key, tree.plain(value))
    return dict(node)


def _task_name(function: entry.Task, script: entry.Script | None) -> str:
    name = entry.name_of(inspect.unwrap(function))
    if script and name.startswith("__main__."):
        module = script.target if script.is_module else Path(script.target).stem
        return name.replace("__main__", module, 1)
    return name
