"""Sizes, tables and lists of fixes, as plans and refusals print them."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from sweep.placement.model import Node, Shape
from sweep.placement.policy import Change
from sweep.text import count

MOST_ROWS = 8


def amount(number: float) -> str:
    return f"{number:.4f}".rstrip("0").rstrip(".")


def size(memory: float) -> str:
    units = (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")
    unit, name = next((each for each in units if memory >= each[0]), units[-1])
    return f"{amount(round(memory / unit, 1))} {name}"


def listing(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def describe_shape(shape: Shape) -> str:
    parts = [count(shape.gpus, "GPU")] if shape.gpus else []
    parts.append(count(shape.cpus, "CPU"))
    if shape.memory:
        parts.append(size(shape.memory))
    return listing(parts) if shape.workers == 1 else f"{shape.workers} workers of {listing(parts)}"


def node_table(nodes: Iterable[Node], columns: dict[str, Callable[[Node], str]]) -> list[str]:
    """Make a table with a row a node, or on a large cluster a row for each kind of node."""
    columns = {"CPUs": lambda n: amount(n.cpus), "GPUs": lambda n: amount(n.gpus), **columns}
    ordered = sorted(nodes, key=lambda node: (not node.live, -node.gpus, -node.cpus, node.name))
    kinds: dict[object, list[Node]] = defaultdict(list)
    for node in ordered:
        alike = (node.live, *(cell(node) for cell in columns.values()))
        kinds[alike if len(ordered) > MOST_ROWS else node.id].append(node)
    groups = list(kinds.values())
    rows = [["node", *columns]]
    for first, *others in groups[:MOST_ROWS]:
        name = first.name + (f" and {len(others)} alike" if others else "")
        name += "" if first.live else " (not started)"
        rows.append([name, *(cell(first) for cell in columns.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[0] = max(widths[0], 8)
    lines = [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
    if hidden := sum(map(len, groups[MOST_ROWS:])):
        lines.append(f"  and {count(hidden, 'more node')}")
    return lines


def fix_lines(fixes: Sequence[tuple[str, Change]]) -> list[str]:
    width = max((len(effect) for effect, _ in fixes), default=0) + 1
    return [f"{effect + ':':<{width}}  {_typed(change)}" for effect, change in fixes]


def _typed(change: Change) -> str:
    return " ".join(
        shlex.quote(key if key.startswith("~") else f"{key}={'null' if value is None else value}")
        for key, value in change.items()
    )
