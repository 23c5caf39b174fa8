"""Configs as plain nested dicts, reached by dotted keys."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

from sweep.errors import UsageError

Tree = dict[Any, Any]
ABSENT: Any = object()


def lookup(tree: Any, key: str) -> Any:
    """Get the value at a key, or ABSENT. An interpolation on the way stands for all below it."""
    for part in key.replace("[", ".").replace("]", "").split("."):
        if isinstance(tree, str) and tree.startswith("${"):
            return tree
        children = dict(enumerate(tree)) if isinstance(tree, list) else tree
        if not isinstance(children, dict):
            return ABSENT
        tree = next((value for name, value in children.items() if str(name) == part), ABSENT)
    return tree


def assign(tree: Tree, key: str, value: Any) -> None:
    """Set a key, merging a mapping into one that is there."""
    *parents, last = key.split(".")
    for part in parents:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    tree[last] = merged(tree.get(last), value)


def merged(base: Any, top: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return deepcopy(top)
    return {**deepcopy(dict(base)), **{key: merged(base.get(key), top[key]) for key in top}}


def leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def keys(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """List every dotted key, those of branches too."""
    for name, value in tree.items():
        yield f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from keys(value, f"{prefix}{name}.")


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Copy a config, with each of its texts changed."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def is_under(key: str, parent: str) -> bool:
    return key == parent or key.startswith(f"{parent}.")


def literal(text: str) -> str:
    """Escape text, so that OmegaConf finds no interpolation in it."""
    return text.replace("${", "\\${")


def plain(value: Any) -> Any:
    """Convert a value to YAML's own types, with interpolations left as they are written."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if hasattr(value, "__fspath__"):
        return str(value)
    from omegaconf import OmegaConf

    if OmegaConf.is_config(value):
        return plain(OmegaConf.to_container(value, resolve=False, enum_to_str=True))
    if hasattr(value, "tolist"):  # numpy and torch
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return plain(dict(value))
    if is_dataclass(value):
        return plain(OmegaConf.structured(value))
    raise UsageError(
        f"A config cannot hold {value!r}, which is a {type(value).__name__}. "
        "Use numbers, text, lists and dicts, and build other objects in the task."
    )
