"""Turns a point of the space into Hydra's overrides, and composes its config."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.overrides import group_lines, read_line, spell
from sweep.config.settings.keys import ROOTS
from sweep.config.tree import literal

if TYPE_CHECKING:
    from omegaconf import DictConfig


class Change(NamedTuple):
    """The overrides that set one key."""

    key: str
    lines: list[str]
    swept: bool


def changes(job: Job, params: Mapping[str, Any]) -> list[Change]:
    """List a trial's plain and swept overrides, in the order in which they are applied."""
    found = [Change(_key(line), [line], False) for line in job.snapshot.overrides]
    found += [Change(k, _lines(job, k, v), True) for k, v in params.items() if k not in job.pinned]
    order = job.snapshot.order
    # As in Hydra's multirun: the files' dimensions, then the shell as it was typed.
    typed, places = list(enumerate(order)), []
    for change in reversed(found):
        place = max((at for at, key in typed if key == change.key), default=-1)
        typed = [pair for pair in typed if pair[0] != place]
        places.append(place)
    places.reverse()
    return [found[index] for index in sorted(range(len(found)), key=places.__getitem__)]


def _key(line: str) -> str:
    return line.lstrip("+~").split("=")[0]


def _lines(job: Job, key: str, value: Any) -> list[str]:
    if key in job.groups:
        return group_lines(key, value, key in job.added)
    present = tree.lookup(job.config, key)
    prefix = "+" if present is tree.ABSENT and not job.groups else "++" * (key in job.added)
    # Hydra cannot merge a list and a mapping, so one replaces the other.
    if {type(present), type(value)} == {dict, list} and not job.groups:
        return [f"{prefix}{key}=null", f"++{key}={spell(value)}"]
    return [f"{prefix}{key}={spell(value)}"]


def trial_overrides(job: Job, params: Mapping[str, Any]) -> list[str]:
    """Write params as Hydra overrides, types kept. They are not quoted for a shell.

    A plain override that changes part of a swept value comes after it again.
    """
    lines: list[str] = []
    taken: set[str] = set()
    for key, written, swept in changes(job, params):
        value = params[key] if swept else _value_of(written[0])
        keys = written_keys(key, value)
        if swept:
            lines += written
            taken |= set() if key in job.groups else keys
        # A group's name lies above its keys too, but chooses a file before any value is set.
        elif any(tree.is_under(a, b) for a in keys for b in taken) or (
            isinstance(value, dict) and any(tree.is_under(b, a) for a in keys for b in taken)
        ):
            lines += ["++" + line.lstrip("+") if line[0] == "+" else line for line in written]
            taken |= keys
    return lines


@lru_cache(maxsize=1024)
def _value_of(line: str) -> Any:
    """Hydra's parser is slow, and all trials have the same plain overrides."""
    return read_line(line).value


def written_keys(key: str, value: Any) -> set[str]:
    """List the keys that an override sets. A mapping sets only those that it holds."""
    return {name for name, item in tree.leaves({key: value}) if item != {}}


def trial_config(job: Job, params: Mapping[str, Any], number: int = 0) -> "DictConfig":
    """Compose a trial's config, with its `hydra` node, from the snapshot alone."""
    from omegaconf import open_dict

    from sweep.config.hydra_private import Loader

    if job.settings.sweep.command:  # which may take both `optimizer` and `optimizer.lr`
        params = {k: v for k, v in params.items() if not any(o.startswith(f"{k}.") for o in params)}
    lines = [line for change in changes(job, params) for line in change.lines]
    config = Loader(job.snapshot).compose(lines)
    if job.native:
        with open_dict(config):
            whole = job.whole_config
            for key in (*ROOTS, "space"):
                config[key] = whole[key]
    with open_dict(config.hydra):
        config.hydra.job.id, config.hydra.job.num = str(number), number
        config.hydra.sweep.dir = literal(job.settings.sweep.dir)
    return config


def shell_config(job: Job) -> "DictConfig":
    """Compose the config outside any trial, with each swept group at its first option."""
    firsts = {key: job.space.dimensions[key].values[0] for key in job.groups}
    config = trial_config(job, firsts)
    config.hydra.runtime.output_dir = literal(job.settings.sweep.dir)
    return config


def job_part(config: "DictConfig") -> "DictConfig":
    from omegaconf import open_dict, read_write

    config = deepcopy(config)
    with read_write(config), open_dict(config):
        del config["hydra"]
    return config


def trial_seed(job: Job, number: int, repeat: int = 0) -> int:
    options = job.settings.sweep
    which = number
    if options.seeds:
        which = repeat // options.repeats if options.repeat_key else repeat
    return (options.seed * 100_003 + which) % 2**31


def repeat_values(job: Job, repeat: int) -> dict[str, Any]:
    """Give the keys that make a trial this repeat of its point."""
    options, values = job.settings.sweep, {}
    seed: Any = job.config.get("seed")
    if options.repeats > 1 and options.repeat_key:
        values[options.repeat_key] = repeat % options.repeats
    # A task that seeds itself from its config would ignore the trial's seed.
    if "seed" in job.config and "seed" not in job.spec and options.seeds:
        return values | {"seed": trial_seed(job, 0, repeat)}
    counts_up = repeat and type(seed) is int and "seed" not in job.spec
    return values or ({"seed": seed + repeat} if counts_up else {})


def own_values(job: Job) -> dict[str, Any]:
    """Give the value that the config itself has for each swept key, where it has one."""
    pinned = {key: job.space.dimensions[key].values[0] for key in job.pinned if key in job.spec}
    return config_values(job, {}, job.spec.keys() - pinned.keys()) | pinned


def config_values(job: Job, params: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Give what a point's config has for some keys or groups, where it has anything."""
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    values = {}
    with suppress(HydraException):  # a swept group may have no default
        config = trial_config(job, params)
        choices = config.hydra.runtime.choices
        for key in keys:
            with suppress(OmegaConfBaseException):
                value = (
                    OmegaConf.select(config, key, default=tree.ABSENT, throw_on_missing=True)
                    if key not in job.groups and key not in choices
                    else choices.get(key, tree.ABSENT)
                )
                if OmegaConf.is_config(value):
                    value = OmegaConf.to_container(value, resolve=True)
                if value is not tree.ABSENT:
                    values[key] = value
    return values
