"""A CSV file's cells, however a spreadsheet or a person saved them."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from sweep.config.files import UNICODE, read_text
from sweep.errors import UsageError

DELIMITERS = ",;\t|"
ENCODINGS = (*UNICODE, "utf-16-le", "utf-16-be", "cp1252")  # the last is Excel's plain CSV
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_CLIP = re.compile(
    r"\S\.(wav|flac|mp3|ogg|opus|m4a|aiff?|sph)(?=[\s\"]*($|[,;\t|]))", re.IGNORECASE
)


@dataclass
class Table:
    columns: list[str]  # as `column_name` spells them
    rows: list[tuple[int, list[str]]]  # a row's line in the file, and its cells
    commented: list[int]  # the lines of comments that name a clip


@dataclass
class _Header:
    start: int  # the index of its first line
    delimiter: str
    columns: list[str]
    width: int  # with unnamed columns at the end
    key: int  # the index of the column of clips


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
    # A quote left open in the last row runs into the added line, as it would into any other.
    lines = [*io.StringIO(text, newline=None), "\n"]
    found = [header for d in DELIMITERS if (header := _find_header(lines, d, key))]
    if not found:
        first = next((line.strip() for line in lines if line.strip()), "")
        begins = f"It begins with: {first[:100]}" if first else "It is empty."
        raise UsageError(f"{path} has no header row with a column named {key}. {begins}")
    return _parse(path, lines, max(found, key=lambda header: len(header.columns)))


def _find_header(lines: list[str], delimiter: str, key: str) -> _Header | None:
    for start, line in enumerate(lines):
        if ('"' in line or key in line.casefold()) and not _CLIP.search(line):
            raw, _ = _quoted_cells(lines, start, delimiter)
            if key in (columns := [column_name(cell) for cell in _trim(raw)]):
                return _Header(start, delimiter, columns, len(raw), columns.index(key))
    return None


def _parse(path: Path, lines: list[str], header: _Header) -> Table:
    table, start = Table(header.columns, [], []), 0
    while start < len(lines):
        if start < header.start or (start > header.start and lines[start].startswith("# ")):
            raw, count = _bare_cells(lines[start], header.delimiter), 1
        else:
            raw, count = _record(path, lines, start, header)
        cells = _trim(raw)
        if cells and cells[0].startswith(("# ", "```")):
            if any(map(_CLIP.search, cells)):
                table.commented.append(start + 1)
        elif start < header.start and _has_clip(cells, header):
            raise UsageError(
                f"{path}, row {start + 1}: a clip stands above the header, which is in row "
                f"{header.start + 1}. Move the header to the top."
            )
        elif start > header.start and cells and not _is_header(cells, table):
            table.rows.append((start + 1, cells))
        start += count
    return table


def _record(path: Path, lines: list[str], start: int, header: _Header) -> tuple[list[str], int]:
    """Read the row that starts at a line: its cells, and how many lines it takes."""
    line, delimiter = lines[start], header.delimiter
    if '"' not in line:
        return line.split(delimiter), 1
    cells, count = _quoted_cells(lines, start, delimiter)
    span = lines[start : start + count]
    closed = bool(cells) and _is_well_quoted(span, delimiter)
    swallows = count > 1 and _count_rows(span, header) > (0 if start == header.start else 1)
    # Common Voice quotes no cell of its TSV, so a quote there is part of the text.
    if delimiter == "\t" and '"' not in lines[header.start]:
        bare = _bare_cells(line, delimiter)
        is_row = _has_clip(bare, header) or not any(map(_CLIP.search, span))
        if not closed or (swallows and is_row) or (count == 1 and len(bare) == header.width):
            return bare, 1
    # A cell such as `"No" he said` harms nothing, unless it takes in its neighbours.
    harmless = count == 1 and len(cells) >= min(header.width, line.count(delimiter) + 1)
    if swallows or not (closed or harmless):
        cause = f"runs over other rows, to row {start + count}" if closed else "is not closed"
        raise UsageError(
            f"{path}, row {start + 1}: a quote opens and {cause}.\n  {line.strip()[:200]}\n"
            'Close the quote in that row, or remove it. Inside a quoted cell, write " as "". '
            "If those lines are one cell's text, join them."
        )
    return cells, count


def _quoted_cells(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    rest = (lines[index] for index in range(start, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:  # the cell outgrew the reader's limit
        return [], reader.line_num


def _bare_cells(line: str, delimiter: str) -> list[str]:
    """Split a line at every delimiter, and unquote only cells that are quoted as a whole."""
    return [
        quoted[1].replace('""', '"')
        if (quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip()))
        else cell
        for cell in line.split(delimiter)
    ]


def _is_well_quoted(span: list[str], delimiter: str) -> bool:
    unpadded = (re.sub(rf'" +(?=[{delimiter}]|$)', '"', line) for line in span)
    try:
        list(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _count_rows(span: list[str], header: _Header) -> int:
    """Count the lines that would be rows of their own, were there no quotes."""
    suffixes = any(map(_CLIP.search, span))  # without them, only its width tells a row
    count = 0
    for line in span:
        # A spreadsheet that opens Common Voice's TSV puts whole rows, with their tabs, in a cell.
        cells = re.split(f"[{header.delimiter}\t]", line)
        full = len(cells) >= len(header.columns) and (not suffixes or bool(_CLIP.search(line)))
        count += full or _has_clip(_trim(cells), header)
    return count


def _has_clip(cells: list[str], header: _Header) -> bool:
    name = cells[header.key] if len(cells) > max(1, header.key) else ""
    return bool(_CLIP.search(name)) and not name.endswith('"')  # the end of a quoted note


def _trim(raw: list[str]) -> list[str]:
    cells = [_clean(cell) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_header(cells: list[str], table: Table) -> bool:
    """Say whether a row repeats the header, as in files that were joined."""
    return all(column_name(c) == name for c, name in zip(cells, table.columns, strict=False))


def _clean(cell: str) -> str:
    cell = cell.translate(_INVISIBLE).strip()
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return cell
