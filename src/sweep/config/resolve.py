"""Resolves a config's interpolations."""

import re
from functools import partial
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweep.config.tree import Tree, plain, with_texts
from sweep.errors import UsageError

UNRESOLVABLE = "${no.such.resolver:"  # in place of a resolver that must not be called
_ENV = re.compile(r"\$\{\s*oc\.env\s*:")


def without_variables(config: DictConfig) -> Tree:
    """Resolve all that can be, except what depends on ${oc.env:...}, which may be a secret."""
    written = plain(config)
    if "${" not in repr(written):
        return dict(written)
    blind = OmegaConf.create(with_texts(written, partial(_ENV.sub, UNRESOLVABLE)))
    OmegaConf.copy_cache(config, blind)
    result = _resolved(blind, written)
    OmegaConf.copy_cache(blind, config)  # so that ${now:...} gives the task the same text
    return dict(result)


def _resolved(node: Any, written: Any) -> Any:
    result = written.copy()
    for key, value in written.items() if isinstance(written, dict) else enumerate(written):
        if isinstance(value, dict | list):
            result[key] = _resolved(node[key], value)
        elif isinstance(value, str) and "${" in value and not _ENV.search(value):
            try:
                result[key] = with_texts(value_of(node, key), _escaped)
            except (OmegaConfBaseException, UsageError):
                continue
    return result


def _escaped(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def value_of(node: Any, key: Any) -> Any:
    """Resolve one child fully, into plain types."""
    value = node[key]
    if isinstance(value, DictConfig | ListConfig):
        value = OmegaConf.to_container(value, resolve=True, enum_to_str=True)
    return plain(value)


def resolve_all(node: Any, written: Tree, faults: list[str], prefix: str = "") -> Tree:
    """Resolve the keys of `written` in `node`. Those that fail are left out, as faults."""
    result = {}
    for key, value in written.items():
        try:
            if isinstance(value, dict):
                result[key] = resolve_all(node[key], value, faults, f"{prefix}{key}.")
            else:
                result[key] = value_of(node, key)
        except OmegaConfBaseException as error:
            faults.append(unresolvable(f"{prefix}{key}", value, error))
    return result


def unresolvable(key: str, value: Any, error: Exception) -> str:
    if value == "???":
        return f"{key} has no value yet. Give it one: {key}=..."
    reason = str(error).splitlines()[0].split("while resolving interpolation: ")[-1].strip('"')
    return f"{key} is {value}, which cannot be resolved: {reason}."
