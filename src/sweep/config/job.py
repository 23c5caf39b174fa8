"""A sweep's whole definition, which is stored at its start and sent to every trial."""

import os
import re
import secrets
import time
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sweep.config import files, optuna_keys, own, tree
from sweep.config.assemble import Assembler, check_keys, checked_space, stored_lines
from sweep.config.draft import Draft
from sweep.config.entry import Script
from sweep.config.overrides import Line, read_lines
from sweep.config.recipe import ROOT, Recipe
from sweep.config.schema import read_settings, refuse
from sweep.config.settings import Settings
from sweep.config.tree import Tree
from sweep.space import Space, parse_space

_AS_YAML = ("own", "spec", "config", "recipe")
_EPOCHS = ("trainer.max_epochs", "max_epochs", "epochs")


@dataclass(frozen=True)
class Job:
    launch_dir: str
    own: Tree  # the settings, unresolved
    spec: dict[str, Any]  # the space
    config: Tree  # the user's keys, unresolved, with each swept group at its first option
    recipe: Recipe
    dir: str = ""  # fixed once, since the default and ${now:...} would differ each time
    groups: list[str] = field(default_factory=list)  # dimensions that are config groups
    added: list[str] = field(default_factory=list)  # dimensions that need a +
    pinned: list[str] = field(default_factory=list)  # dimensions that an override ended
    native: bool = True  # False for a Hydra project, whose config holds none of our keys
    script: Script | None = None
    pickled: str | None = None

    @cached_property
    def settings(self) -> Settings:
        faults: list[str] = []
        settings = self._read_settings(faults)
        refuse(faults)
        return settings

    @cached_property
    def space(self) -> Space:
        return parse_space(self.spec)

    @property
    def whole_config(self) -> Tree:
        """The config that the task gets, unresolved and before any swept value is set."""
        if not self.native:
            return deepcopy(self.config)
        ours = tree.merged(self.own, {"sweep": {"dir": self.dir.replace("${", "\\${") or None}})
        return {**ours, **deepcopy({"space": self.spec, **self.config})}

    @property
    def last_step_hint(self) -> int | None:
        for key in _EPOCHS:
            value = tree.lookup(self.config, key)
            seen = set()
            while isinstance(value, str) and (match := re.fullmatch(r"\$\{([\w.]+)\}", value)):
                if self._varies(key) or key in seen:
                    return None
                seen.add(key)
                key, value = match[1], tree.lookup(self.whole_config, match[1])
            if value is not tree.ABSENT:
                return value if type(value) is int and value > 0 and not self._varies(key) else None
        return None

    @property
    def environment_names(self) -> list[str]:
        """The variables that the config reads, which a trial's process must therefore have."""
        text = files.dump([self.own, self.spec, self.recipe.files, self.recipe.overrides])
        return sorted(set(re.findall(r"\$\{\s*oc\.env\s*:\s*(\w+)", text)))

    def to_dict(self) -> dict[str, Any]:
        data = asdict(self)
        return data | {name: files.dump(data[name]) for name in _AS_YAML}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Job":
        known = {f.name: data[f.name] for f in fields(cls) if f.name in data}
        known |= {name: files.undump(data[name]) for name in _AS_YAML}
        known["recipe"] = Recipe(**known["recipe"])
        known["script"] = Script(**data["script"]) if data.get("script") else None
        return cls(**known)

    def with_dir(self, location: str | os.PathLike[str]) -> "Job":
        return replace(self, dir=_location(os.fspath(location), os.getcwd()))

    def with_overrides(self, overrides: list[str]) -> "Job":
        """This job with more overrides, composed from the stored copy alone."""
        draft = Draft(deepcopy(self.own), deepcopy(self.spec), set(self.added), set(self.pinned))
        ours, theirs = sort_lines(read_lines(overrides, draft.faults), draft.faults, self.native)
        if not self.native:
            settings = [line for line in theirs if line.root in own.ROOTS[1:]]
            ours, theirs = ours + settings, [line for line in theirs if line not in settings]
        job = self
        if any(line.key == "sweep.dir" for line in ours):
            job = replace(job, dir="")
        if any(line.key == "task" for line in ours):
            job = replace(job, pickled=None)
        if not theirs and all(line.root != "space" for line in ours):
            draft.override(ours, [])
            return job.settled(draft)
        from sweep.config.hydra_private import Loader
        from sweep.config.task import with_task

        draft.plain = stored_lines(self.recipe)
        draft.override(ours, theirs)
        recipe = replace(deepcopy(self.recipe), order=[])
        assembler = Assembler(draft, recipe, Loader(recipe), self.native)
        # A script may register the schemas that its config needs.
        config = (
            assembler.finish() if self.native else with_task(self, lambda _: assembler.finish())
        )
        return replace(job, config=config, recipe=recipe, groups=assembler.groups).settled(draft)

    def settled(self, draft: Draft) -> "Job":
        """This job with a draft's settings and space, checked, and with its folder fixed."""
        job = replace(
            self,
            own=draft.own,
            spec=draft.spec,
            added=sorted(draft.added & set(draft.spec)),
            pinned=sorted(draft.pinned),
        )
        location = job._read_settings(draft.faults).sweep.dir
        refuse(draft.faults)
        return replace(job, dir=location)

    def _varies(self, key: str) -> bool:
        packages = (name.rpartition("@")[2].replace("/", ".") for name in self.spec)
        return any(tree.is_under(key, package) for package in packages)

    def _read_settings(self, faults: list[str]) -> Settings:
        written = deepcopy(self.own)
        if self.dir and isinstance(written["sweep"], dict):
            written["sweep"]["dir"] = None
        if "${" in (text := repr(written)) or "???" in text:
            written = self._resolve(written, faults)
        settings = read_settings(written, faults)
        sweep = settings.sweep
        location = sweep.dir or f"sweeps/{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        sweep = replace(
            sweep,
            dir=self.dir or _location(location, self.launch_dir),
            warm_start=sweep.warm_start and _location(sweep.warm_start, self.launch_dir),
        )
        return replace(settings, sweep=sweep)

    def _resolve(self, written: Tree, faults: list[str]) -> Tree:
        from hydra.core.utils import setup_globals
        from omegaconf import OmegaConf

        from sweep.config.resolve import resolve_all

        setup_globals()
        if self.native:
            node = OmegaConf.create(self.whole_config | written)
        else:
            node = OmegaConf.create(self.config | {"hydra": {"sweeper": written}}).hydra.sweeper
        for key, value in tree.leaves(written):
            for name in re.findall(r"\$\{([\w.]+)\}", str(value)):
                if name in self.spec:
                    faults.append(
                        f"{key} is {value}, but {name} is swept, and a setting is the same for "
                        f"all trials. Give {key} a value of its own."
                    )
        return tree.merged(own.base(), resolve_all(node, written, faults))


def _location(text: str, start: str) -> str:
    if "://" in text and not text.startswith("file://"):
        return text.rstrip("/")
    return os.path.normpath(os.path.join(start, os.path.expanduser(text.removeprefix("file://"))))


def sort_lines(lines: list[Line], faults: list[str], native: bool) -> tuple[list[Line], list[Line]]:
    """The overrides of our keys, and those of the user's."""
    ours, theirs = [], []
    for line in lines:
        if not native and line.key.startswith(optuna_keys.PREFIX):
            ours += optuna_keys.as_lines(line, faults)
        elif native and line.root in (*own.ROOTS, "space"):
            ours.append(line)
        else:
            theirs.append(line)
    return ours, theirs


def job_from_dict(config: dict[str, Any], launch_dir: str | Path | None = None) -> Job:
    """The base config under a dict. With no keys of the user's in it, the space adds its own."""
    ours, theirs = own.split(tree.plain(config))
    draft = Draft(faults=own.misspelt_roots(ours, theirs))
    draft.lay(ours)
    space = checked_space(draft, native=True)
    if not theirs:
        draft.added |= set(draft.spec)
    check_keys(draft, space, [({}, theirs)], [])
    recipe = Recipe(files={ROOT: {"package": None, "config": theirs}})
    return Job(os.path.abspath(launch_dir or "."), {}, {}, theirs, recipe).settled(draft)
