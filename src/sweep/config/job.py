"""A sweep's whole definition, which is stored at its start and sent to every trial."""

import math
import os
import re
import secrets
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from sweep.config import files, tree
from sweep.config.entry import Script
from sweep.config.references import keys_read
from sweep.config.settings import Settings, values
from sweep.config.settings.keys import SETTINGS, defaults
from sweep.config.settings.read import read_settings, refuse
from sweep.config.settings.schema import ALL, DEFAULT_TRIALS
from sweep.config.snapshot import ConfigSnapshot
from sweep.config.tree import Tree
from sweep.space import Choice, Constraint, Space, parse_space
from sweep.space.constraints import bind

# The fields that the journal holds as YAML text, with their names there.
_AS_YAML = {"raw_settings": "own", "spec": "spec", "config": "config", "snapshot": "recipe"}
PRUNER_OPTIONS = ("pruner.grace", "pruner.factor", "pruner.max_steps", "pruner.pause", "pruner.by")
# Settings whose default yields to what else is known, or to the default that a sweep began with.
INFERRED = (
    *("sweep.trials", "sweep.metric", "sweep.ties", "sweep.on_nan"),
    *("sweep.switches", "sweep.equal_repeats", *PRUNER_OPTIONS),
)
PLACEHOLDER = re.compile(r"(?<!\\)\$\{((?:sweep:)?[\w.-]+)\}")  # of a value in a command
_SIZE = ("workers", "cpus", "gpus", "memory")  # the resources that may follow swept keys
_EPOCHS = ("trainer.max_epochs", "max_epochs", "epochs")
_CADENCE = ("val_check_interval", "check_val_every_n_epoch")


@dataclass(frozen=True)
class Job:
    launch_dir: str
    raw_settings: Tree  # the settings, unresolved
    spec: dict[str, Any]  # the space
    config: Tree  # the user's keys, unresolved, with each swept group at its first option
    snapshot: ConfigSnapshot
    dir: str = ""  # fixed once, since the default and ${now:...} would differ each time
    groups: list[str] = field(default_factory=list)  # dimensions that are config groups
    added: list[str] = field(default_factory=list)  # dimensions that need a +
    pinned: list[str] = field(default_factory=list)  # dimensions that an override ended
    native: bool = True  # False for a Hydra project, whose config holds none of our keys
    script: Script | None = None
    pickled: str | None = None
    defaulted: list[str] = field(default_factory=list)  # of `INFERRED`, what the user did not give
    defaults: dict[str, Any] = field(default_factory=dict)  # by setting: as the sweep began
    size_keys: list[str] = field(default_factory=list)  # the dimensions that `following` reads
    sizes: dict[str, Tree] = field(default_factory=dict)  # what it comes to, by their values

    @cached_property
    def settings(self) -> Settings:
        faults: list[str] = []
        settings = self.read_settings(faults)
        refuse(faults)
        if settings.pruner.name != "auto":
            return settings
        return replace(settings, pruner=replace(settings.pruner, name=self._auto_pruner(settings)))

    def _auto_pruner(self, settings: Settings) -> str:
        options, searcher = settings.sweep, settings.searcher.name
        endless = options.trials == ALL
        timed = options.max_time and (endless or "sweep.trials" in self.defaulted)
        pruning = "adaptive" if timed and searcher in ("auto", "gp", "hebo") else "asha"
        # With no count of trials, only a grid or a small space is meant to be tried whole.
        most = DEFAULT_TRIALS if endless and searcher != "grid" else options.trials
        whole = (parse_space(self.spec).size or math.inf) <= most
        name = self.defaults.get("pruner.name", "none" if whole else pruning)
        asked = any(key not in self.defaulted for key in PRUNER_OPTIONS)
        return pruning if asked and name == "none" else name

    @cached_property
    def space(self) -> Space:
        on_points = tuple(each for each in self.constraints if not each.metrics)
        return replace(parse_space(self.spec), constraints=on_points)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        written = tree.lookup(self.raw_settings, "sweep.constraints")
        if written is tree.ABSENT or not written:
            return ()
        # Views read the space where the other settings' variables may be missing.
        resolved = self.settings.sweep.constraints if "${" in repr(written) else written
        choices = (d for d in parse_space(self.spec).dimensions.values() if isinstance(d, Choice))
        words = {value for choice in choices for value in choice.values if isinstance(value, str)}
        plain = {
            key: value
            for key, value in tree.leaves(self.config)
            if isinstance(value, int | float | str)
            and abs(value if isinstance(value, float) else 0) < math.inf
            and "${" not in str(value)
            and not self._varies(key)
        }
        return tuple(bind(text, self.spec, words, plain) for text in values.constraints(resolved))

    @cached_property
    def following(self) -> tuple[str, ...]:
        """The resources that may differ between points. `settings` has those of the largest."""

        def follows(name: str) -> bool:
            value = tree.lookup(self.raw_settings, f"resources.{name}")
            if not (isinstance(self.raw_settings.get("resources"), dict) and "${" in str(value)):
                return False
            read = keys_read(value, self.with_resources(self.config), self.spec)
            return any(self.groups or self._varies(key) for key in read)

        return tuple(filter(follows, _SIZE))

    def with_resources(self, config: Tree) -> Tree:
        """Add the resources as they are written, since one may interpolate another."""
        return {**config, "hydra": {"sweeper": {"resources": self.raw_settings["resources"]}}}

    @property
    def whole_config(self) -> Tree:
        """The config that the task gets, unresolved and before any swept value is set."""
        if not self.native:
            return deepcopy(self.config)
        ours = tree.merged(self.raw_settings, {"sweep": {"dir": tree.literal(self.dir) or None}})
        return {**ours, **deepcopy({"space": self.spec, **self.config})}

    @property
    def last_step_hint(self) -> int | None:
        """The number of epochs in the config, where a step is likely to be one."""
        if any(key.endswith(_CADENCE) for key in (*self.spec, *self._set_keys())):
            return None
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
        text = files.dump(
            [self.raw_settings, self.spec, self.snapshot.files, self.snapshot.overrides]
        )
        return sorted(set(re.findall(r"\$\{\s*oc\.env\s*:\s*(\w+)", text)))

    def to_dict(self) -> dict[str, Any]:
        data = asdict(self)
        texts = {stored: files.dump(data.pop(name)) for name, stored in _AS_YAML.items()}
        return data | texts

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Job":
        known = {f.name: data[f.name] for f in fields(cls) if f.name in data}
        known |= {name: files.undump(data[stored]) for name, stored in _AS_YAML.items()}
        known["snapshot"] = ConfigSnapshot(**known["snapshot"])
        known["script"] = Script(**data["script"]) if data.get("script") else None
        return cls(**known)

    def with_defaults(self, defaults: dict[str, Any]) -> "Job":
        """Fix the values of settings that the user has left out, or left at `auto`."""
        written = deepcopy(self.raw_settings)
        for key, value in defaults.items():
            given = tree.lookup(written, key)
            left = key in self.defaulted if key in INFERRED else given == "auto"
            if (left or given in (None, tree.ABSENT)) and key != "pruner.name":
                tree.assign(written, key, value)
        return replace(self, raw_settings=written, defaults=defaults)

    def setting_name(self, key: str) -> str:
        """Write a setting's key as this sweep's user types it."""
        return key if self.native else f"hydra.sweeper.{key.removeprefix('sweep.')}"

    def with_dir(self, location: str | os.PathLike[str]) -> "Job":
        return replace(self, dir=_location(os.fspath(location), os.getcwd()))

    def _set_keys(self) -> list[str]:
        """List the user's keys, except those at null or 1, which leave a cadence as it is."""
        leaves = tree.leaves(self.config)
        return [
            key
            for key, value in leaves
            if value is not None and repr(value) != ("1" if key.endswith("epoch") else "1.0")
        ]

    def _varies(self, key: str) -> bool:
        packages = (name.rpartition("@")[2].replace("/", ".") for name in self.spec)
        return any(tree.is_under(key, package) for package in packages)

    def read_settings(self, faults: list[str]) -> Settings:
        written = deepcopy(self.raw_settings)
        if self.dir and isinstance(written["sweep"], dict):
            written["sweep"]["dir"] = None
        largest = max(self.sizes.values(), key=_need, default={})
        for name in self.following:
            written["resources"][name] = largest.get(name, SETTINGS[f"resources.{name}"].default)
        if "${" in (text := repr(written)) or "???" in text:
            written = self._resolve(written, faults)
        settings = read_settings(written, faults)
        sweep = settings.sweep
        location = sweep.dir or f"sweeps/{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        sweep = replace(
            sweep,
            dir=self.dir or _location(location, self.launch_dir),
            warm_start=[_location(each, self.launch_dir) for each in sweep.warm_start],
        )
        resources = replace(settings.resources, following=self.following)
        return replace(settings, sweep=sweep, resources=resources)

    def _left_for_trials(self, command: Any) -> Any:
        """Escape the placeholders of a command whose values may differ between trials."""

        def escaped(found: re.Match[str]) -> str:
            own, linked = found[1].startswith("sweep:"), tree.lookup(self.config, found[1])
            linked = PLACEHOLDER.search(str(linked))
            return tree.literal(found[0]) if own or linked or self._varies(found[1]) else found[0]

        if isinstance(command, list):
            return list(map(self._left_for_trials, command))
        return PLACEHOLDER.sub(escaped, command) if isinstance(command, str) else command

    def _resolve(self, written: Tree, faults: list[str]) -> Tree:
        from omegaconf import OmegaConf

        from sweep.config.hydra_private import register_resolvers
        from sweep.config.resolve import resolve_all

        register_resolvers()
        if isinstance(command := tree.lookup(written, "sweep.command"), str | list):
            tree.assign(written, "sweep.command", self._left_for_trials(command))
        if self.native:
            node = OmegaConf.create(self.whole_config | written)
        else:
            node = OmegaConf.create(self.config | {"hydra": {"sweeper": written}}).hydra.sweeper
        for key, value in tree.leaves(written):
            for name in PLACEHOLDER.findall(str(value)):
                if name in self.spec:
                    faults.append(
                        f"{key} is {value}, but {name} is swept, and a setting is the same for "
                        f"all trials. Give {key} a value of its own."
                    )
        return tree.merged(defaults(), resolve_all(node, written, faults))


def _need(size: Tree) -> list[float]:
    """Put a figure on a trial's GPUs, then on its CPUs and its memory."""
    given = {name: value for name, value in size.items() if value not in ("auto", None)}
    return [given.get("workers", 1) * given.get(name, 1) for name in ("gpus", "cpus", "memory")]


def changed_data(stored: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Apply a change to each part of a stored job that the user has written."""
    result = dict(stored)
    if script := stored.get("script"):
        result["script"] = script | {"argv": change(script.get("argv", []))}
    for name in _AS_YAML.values():
        data = files.undump(stored[name])
        if (changed := change(data)) != data:
            result[name] = files.dump(changed)
    return result


def _location(text: str, start: str) -> str:
    if "://" in text and not text.startswith("file://"):
        return text.rstrip("/")
    return os.path.normpath(os.path.join(start, os.path.expanduser(text.removeprefix("file://"))))
