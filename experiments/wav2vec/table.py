"""A CSV file's cells, however a spreadsheet or a person saved them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sweep.config.files import UNICODE, read_text
from sweep.errors import UsageError

DELIMITERS = ",;\t|"
ENCODINGS = (*UNICODE, "utf-16-le", "utf-16-be", "cp1252")  # the last is Excel's plain CSV
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))


@dataclass
class Table:
    columns: list[str]  # as `column_name` spells them
    rows: list[tuple[int, list[str]]]  # a row's line in the file, and its cells


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", _clean(text).casefold())


def read_table(path: Path, key: str) -> Table:
    """Read the rows below the first with a cell named `key`, less empty ones and comments."""
    try:
        with path.open("rb") as file:
            if file.read(4) in _WORKBOOKS:
                raise UsageError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    except OSError as error:
        raise UsageError(f"Cannot read the manifest {path}: {error.strerror}.") from None
    text = read_text(path, ENCODINGS)
    found = [table for d in DELIMITERS if (table := _parse(path, text, d, key))]
    if not found:
        first = next((line.strip() for line in text.splitlines() if line.strip()), "")
        begins = f"It begins with: {first[:100]}" if first else "It is empty."
        raise UsageError(f"{path} has no header row with a column named {key}. {begins}")
    return max(found, key=lambda table: len(table.columns))


def _parse(path: Path, text: str, delimiter: str, key: str) -> Table | None:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    table, line = None, 1
    try:
        for raw in reader:
            cells = [_clean(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if table is None:
                if key in map(column_name, cells):
                    table = Table([column_name(cell) for cell in cells], [])
            elif cells and not cells[0].startswith("# ") and not _is_header(cells, table):
                table.rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if table:
            raise UsageError(f"{path}, row {line}: {error}. Is a quote left open?") from None
    return table


def _is_header(cells: list[str], table: Table) -> bool:
    """Say whether a row repeats the header, as in files that were joined."""
    return all(column_name(c) == name for c, name in zip(cells, table.columns, strict=False))


def _clean(cell: str) -> str:
    cell = cell.translate(_INVISIBLE).strip()
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return cell


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Find the mark under which the most of a column reads as numbers. None if both do."""
    cells = list(cells)
    point, comma = (sum(_number(cell, mark) is not None for cell in cells) for mark in ".,")
    if point != comma:
        return "." if point > comma else ","
    # 1.250 alone is an ordinary decimal; 1,250 alone is not ordinary either way.
    return None if any("," in cell for cell in cells) else "."


def number(cell: str, mark: str | None) -> float:
    """Read a cell as a number. Raises ValueError with the reason."""
    values = {_number(cell, m) for m in mark or ".,"}
    if values == {None}:
        raise ValueError("is not a number" if mark != "," else "is not a number like 1,5")
    if len(values) > 1:
        raise ValueError("is ambiguous: write decimals with a point, and no thousands separator")
    return values.pop() or 0.0


def _number(cell: str, mark: str) -> float | None:
    group = r"[ '\u2019,]" if mark == "." else r"[ '\u2019.]"
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").lstrip("'")
    if grouped := re.fullmatch(rf"([+-]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+)([{mark}]\d*)?", text):
        text = re.sub(group, "", grouped[1]) + (grouped[2] or "")
    if not re.fullmatch(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?", text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None
