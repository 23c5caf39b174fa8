"""Builds a job from the arguments of `python -m sweep`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from sweep.config import files
from sweep.config.compose import raw_settings
from sweep.config.compose.assemble import Assembler
from sweep.config.compose.build import settled, sort_lines
from sweep.config.compose.draft import Draft
from sweep.config.hydra_private import Loader, search_path
from sweep.config.job import Job
from sweep.config.overrides import Line, read_lines
from sweep.config.settings.keys import GROUPS
from sweep.config.settings.read import refuse
from sweep.config.snapshot import ROOT, ConfigSnapshot, hydra_errors
from sweep.config.tree import Tree, literal
from sweep.errors import UsageError, did_you_mean

_FLAGS = ("--config-dir", "--config-name", "--cfg", "--package", "--resolve", "--wandb", "--help")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `sweep --help`.")


def split_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from `--` and the command after it."""
    end = argv.index("--") if "--" in argv else len(argv)
    return list(argv[:end]), list(argv[end:])


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", action="append", default=[])
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")  # a habit that does no harm
    parser.add_argument("--wandb")
    ours, command = split_command(argv)
    arguments, rest = parser.parse_known_args(ours)
    arguments.command = command[1:]
    if command == ["--"]:
        raise UsageError("No command follows `--`. Write one:  -- python train.py")
    if arguments.wandb and (arguments.config_dir or arguments.config_name):
        raise UsageError("A W&B file holds the whole sweep. Give --wandb only overrides beside it.")
    for flag in (word for word in rest if word.startswith("-")):
        hint = did_you_mean(flag.split("=")[0], _FLAGS) or " Write settings as KEY=VALUE."
        raise UsageError(f"There is no option {flag}.{hint}")
    if not arguments.cfg and (arguments.resolve or arguments.package):
        raise UsageError("--resolve and --package go with --cfg. Add `--cfg job`.")
    arguments.overrides = rest
    return arguments


def compose_job(argv: Sequence[str]) -> Job:
    arguments = parse_arguments(argv)
    if arguments.wandb:
        from sweep.config.compose.wandb_file import wandb_job

        path = Path(os.path.expanduser(arguments.wandb))
        return wandb_job(path, arguments.overrides, arguments.command)
    folders = [Path(os.path.abspath(os.path.expanduser(name))) for name in arguments.config_dir]
    for folder in folders:
        if not folder.is_dir():
            fix = "Name the folder, and the file with --config-name." if folder.exists() else ""
            raise UsageError(f"--config-dir is {folder}, which is not a folder. {fix}".strip())
    primary = (arguments.config_name or ROOT).removesuffix(".yaml")
    snapshot = ConfigSnapshot(primary)
    if primary == ROOT:
        snapshot.files[ROOT] = {"package": None, "config": _with_our_groups({})}

    def adapt(name: str, entry: Tree) -> None:
        adapt_file(name, entry, name == primary)

    loader = Loader(snapshot, search_path([*folders, files.PACKAGED]), adapt)
    with hydra_errors():
        loader.copy(primary)
    draft = Draft()
    assembler = Assembler(draft, snapshot, loader, native=True)
    ours, theirs = sort_lines(read_lines(arguments.overrides, draft.faults), draft.faults, True)
    chosen = [line for line in ours if _names_a_file(line, assembler)]
    ours, theirs = [line for line in ours if line not in chosen], [*chosen, *theirs]
    snapshot.order = [line.key for line in theirs]
    try:
        selected = [line for line in theirs if assembler.loader.selects(line)]
        first = assembler.compose(selected, skip_missing=True)
        layer, user_keys = raw_settings.split(first)
        draft.faults += raw_settings.misspelt_roots(layer, user_keys)
        draft.lay(layer, folders)
        draft.override(ours, theirs, folders)
        if arguments.command:
            draft.lay({"sweep": {"command": list(map(literal, arguments.command))}})
        config = assembler.finish(first if not _reselects(draft, theirs, assembler) else None)
    except UsageError as error:
        refuse([*draft.faults, str(error) + _yml_hint(str(error), folders)])
        raise
    if not arguments.cfg and not (draft.raw_settings["task"] or arguments.command):
        draft.faults += _empty_experiments(snapshot, folders)
    return settled(Job(os.getcwd(), {}, {}, config, snapshot, groups=assembler.groups), draft)


def _reselects(draft: Draft, lines: list[Line], assembler: Assembler) -> bool:
    return list(filter(assembler.loader.selects, lines)) != list(
        filter(assembler.loader.selects, draft.plain)
    )


def _names_a_file(line: Line, assembler: Assembler) -> bool:
    """Whether a line chooses from a config group of the user's, as `+cluster=lab` does."""
    ours = line.key in ("task", *GROUPS)
    return not ours and isinstance(line.value, str) and assembler.loader.selects(line)


def adapt_file(name: str, entry: Tree, primary: bool = False) -> None:
    config = entry["config"]
    if not isinstance(config, dict):
        return
    if entry["package"] is None and "/" in name and _is_whole_sweep(name, config):
        entry["package"] = "_global_"
    if entry["package"] == "_global_" or "/" not in name:
        entry["config"] = raw_settings.spelt_out(config)
    if primary and "/" not in name:
        entry["config"] = _with_our_groups(entry["config"])


def _is_whole_sweep(name: str, config: Tree) -> bool:
    """Whether a file can only have meant `# @package _global_`."""
    if name.startswith("experiment/"):
        return any(key in config for key in ("task", "space", "sweep", "defaults"))
    return "space" in config and ("task" in config or "sweep" in config)


def _with_our_groups(config: Tree) -> Tree:
    """Add empty entries to the defaults list, for `override /pruner: none` to find."""
    defaults = config.get("defaults") or []
    if not isinstance(defaults, list):
        return config
    listed = {str(key).lstrip("/") for item in defaults if isinstance(item, dict) for key in item}
    if "_self_" not in defaults:
        overrides = [d for d in defaults if isinstance(d, dict) and "override " in str(list(d))]
        defaults = [*(d for d in defaults if d not in overrides), "_self_", *overrides]
    ours = [{group: None} for group in GROUPS if group not in listed]
    return {**config, "defaults": [*ours, *defaults]}


def _empty_experiments(snapshot: ConfigSnapshot, folders: list[Path]) -> list[str]:
    return [
        f"{path} is empty, so there is no task. Write `task:` and `space:` in it, and save it."
        for name, entry in snapshot.files.items()
        if not entry["config"] and (name.startswith("experiment/") or name == snapshot.config_name)
        for path in [folder / f"{name}.yaml" for folder in folders]
        if path.is_file()
    ]


def _yml_hint(message: str, folders: list[Path]) -> str:
    for folder in folders:
        for path in [*folder.glob("*.*"), *folder.glob("*/*.*")]:
            if path.suffix == ".yaml" or path.suffix.lower() not in (".yaml", ".yml"):
                continue
            name = path.relative_to(folder).with_suffix("")
            if f"{name}." in message or f"'{name}'" in message:
                return f"\nHydra reads only .yaml files: rename {path} to {path.stem}.yaml."
    return ""
