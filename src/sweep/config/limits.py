"""Refuses configs that are too large or too deep, before anything builds them.

OmegaConf 2.3 has no limits. That of 2.4 is too low for a list of labels, and ignores depth.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import yaml

from sweep.config.tree import Tree
from sweep.errors import UsageError

BYTES = 10 * 2**20
RESOLVED_BYTES = 50 * 2**20
VALUES = 200_000  # keys count too
DEPTH = 50  # OmegaConf runs out of Python's stack at about 80

FastLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MOVE_OUT = "Keep data in a file of its own, and give its path in the config."
_TOO_DEEP = f"is nested more than {DEPTH} levels deep, which is the limit. Flatten it."
_QUOTED = re.compile(r"""\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_REFERENCE = re.compile(
    r"""(?<!\\)\$\{\s*(?:oc\.(?:select|dict\.values|deprecated)\s*:\s*['"]?)?"""
    r"""(\.*)([\w.\[\]-]+)['"]?\s*[},]"""
)


@dataclass
class _Extent:
    """The size of a YAML node with its aliases written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def check_size(size: int, source: object) -> None:
    if size > BYTES:
        raise UsageError(f"{source} is over the limit of {BYTES >> 20} MiB. {_MOVE_OUT}")


def check_yaml(text: str, source: object) -> None:
    """Refuse YAML beyond the limits. Faults of syntax are left to whoever loads it."""
    for loader in (FastLoader, yaml.SafeLoader):  # the second reads some that the first cannot
        with suppress(yaml.YAMLError):
            return _measure(yaml.parse(text, loader), source)


def _measure(events: Iterable[Any], source: object) -> None:
    total, aliased, merging = _Extent(0), False, False
    anchors: dict[str | None, _Extent | None] = {}  # None until the node ends
    inside: list[tuple[str | None, _Extent]] = [(None, _Extent())]
    for event in events:
        place = f"{source}, line {event.start_mark.line + 1},"
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor], node = None, _Extent()
            inside.append((event.anchor, _Extent(depth=1)))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, node = inside.pop()
            anchors[anchor] = node
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = node = _Extent(characters=len(event.value))
            if len(inside) == 1 and event.style:  # OmegaConf reads a lone string as YAML again
                check_yaml(event.value, source)
        elif isinstance(event, yaml.AliasEvent):
            if (target := anchors.get(event.anchor, _Extent())) is None:
                raise UsageError(
                    f"{place} has *{event.anchor} inside &{event.anchor}, so it would never end."
                    " Remove that alias."
                )
            aliased, node = True, _Extent(target.values, target.characters, target.depth - merging)
        else:
            continue
        merging = isinstance(event, yaml.ScalarEvent) and event.value == "<<"
        if not isinstance(event, yaml.CollectionStartEvent):
            parent = inside[-1][1]
            parent.values += node.values
            parent.characters += node.characters
            parent.depth = max(parent.depth, node.depth + 1)
        if not isinstance(event, yaml.CollectionEndEvent):
            total.values += node.values
            total.characters += node.characters
        if len(inside) - 1 + node.depth > DEPTH:
            raise UsageError(f"{place} {_TOO_DEEP}")
        if total.values > VALUES or total.characters > BYTES:
            limit = f"{VALUES:,} keys and values" if total.values > VALUES else f"{BYTES >> 20} MiB"
            fix = " once its aliases are written out. Use fewer aliases of aliases."
            raise UsageError(
                f"{place} passes the limit of {limit}{fix if aliased else f'. {_MOVE_OUT}'}"
            )


def check_override(key: str, text: str) -> None:
    """Raise ValueError if an override's key and brackets nest too deeply."""
    brackets = re.findall(r"[][{}()]", _QUOTED.sub("", text))
    depth = max(accumulate(1 if each in "[{(" else -1 for each in brackets), default=0)
    if key.count(".") + 1 + depth > DEPTH:
        raise ValueError(f"The override of {key:.60} {_TOO_DEEP}")


def check_interpolations(config: Tree) -> None:
    """Refuse a value whose ${key} references multiply beyond the limit. Resolvers are not run."""
    nodes: dict[tuple[str, ...], Any] = {}
    extents: dict[tuple[str, ...], _Extent] = {}

    def children(node: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(node, dict):
            return node.items()
        return enumerate(node) if isinstance(node, list) else ()

    def index(path: tuple[str, ...], node: Any) -> None:
        nodes[path] = node
        for name, child in children(node):
            index((*path, str(name)), child)

    def measure(path: tuple[str, ...]) -> _Extent:
        if path not in extents:
            node = nodes.get(path)
            text = node if isinstance(node, str) else ""
            extents[path] = _Extent()  # a circle is for OmegaConf to report
            parts = [measure((*path, str(name))) for name, _ in children(node)]
            for dots, key in _REFERENCE.findall(text):
                parts.append(measure(target(path[: -len(dots)], re.findall(r"[\w-]+", key))))
            extent = extents[path] = _Extent(
                1 + sum(part.values for part in parts),
                len(text) + sum(part.characters for part in parts),
            )
            if text and extent.values > VALUES:
                raise _too_large(path, f"{VALUES:,} values")
            if extent.characters > RESOLVED_BYTES:
                raise _too_large(path, f"{RESOLVED_BYTES >> 20} MiB")
        return extents[path]

    def target(path: tuple[str, ...], names: list[str]) -> tuple[str, ...]:
        """Follow a key, also through parts of it that are references themselves."""
        for name in names:
            node = nodes.get(path)
            if isinstance(node, str) and (link := _REFERENCE.match(node)):
                path = target(path[: -len(link[1])], re.findall(r"[\w-]+", link[2]))
            path = (*path, name)
        return path

    if "${" in repr(config):
        index((), config)
        with suppress(RecursionError):  # so is a chain this long
            measure(())


def _too_large(path: tuple[str, ...], limit: str) -> UsageError:
    return UsageError(
        f"{'.'.join(path) or 'The config'} passes the limit of {limit} once its ${{...}} are"
        " written out. Use fewer interpolations of interpolations."
    )
