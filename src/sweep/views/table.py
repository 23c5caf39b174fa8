"""Lays trials out as a table that fits the terminal."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells

from sweep.text import params_text, printable

_WIDEST_TITLE = 18
_LEAST_ROOM = 30  # for parameters beside the other columns


def table(
    titles: Sequence[str], rows: Sequence[tuple[Sequence[str], Mapping[str, Any]]]
) -> list[str]:
    """Align each row's cells, and wrap its parameters. A column named `status` is text."""
    titles = [_tail(printable(title), _WIDEST_TITLE) for title in titles]
    widths = [
        max(map(cell_len, column)) for column in zip(titles, *(r[0] for r in rows), strict=True)
    ]

    def aligned(cells: Sequence[str]) -> str:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        parts = zip(titles, cells, pads, strict=True)
        return "  ".join(
            cell + pad if title == "status" else pad + cell for title, cell, pad in parts
        )

    columns, indent = shutil.get_terminal_size().columns, cell_len(aligned(titles)) + 2
    beside = columns - indent >= _LEAST_ROOM
    indent = indent if beside else widths[0] + 2
    fits = all(cell_len(params_text(params)) <= columns - indent for _, params in rows)
    keys = {} if fits else short_keys(key for _, params in rows for key in params)
    text = [aligned(titles) + "  params" * beside]
    for cells, params in rows:
        words = [params_text({keys.get(key, key): value}) for key, value in params.items()]
        wrapped = _wrap(words, columns - indent)
        text.append(f"{aligned(cells)}  {wrapped.pop(0) if beside and wrapped else ''}".rstrip())
        text += [" " * indent + line for line in wrapped]
    return text


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Give each dotted key's shortest ending that no other key has."""
    parts = {key: key.split(".") for key in keys}

    def ending(key: str) -> str:
        for size in range(1, len(parts[key])):
            end = parts[key][-size:]
            if not end[0].isdigit() and sum(each[-size:] == end for each in parts.values()) == 1:
                return ".".join(end)
        return key

    return {key: ending(key) for key in parts}


def _wrap(words: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, max(width, 10))
    return lines


def _tail(text: str, width: int) -> str:
    return text if len(text) <= width else "..." + text[3 - width :]
