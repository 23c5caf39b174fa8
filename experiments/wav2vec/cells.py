"""A cell's value: a class, a number, or a mark that the value is missing."""

import math
import re
import unicodedata
from collections.abc import Iterable

# What R, pandas, databases and spreadsheets write where there is no value.
_MISSING = re.compile(
    r"|NA|<NA>|-?(NaN|nan|NAN)|NaT|NULL|null|\\N|(?i:n/a|n\.a\.?)"
    r"|#N/?A( N/A)?|#NV|#[A-Z/0]+[!?]|-?1\.#(IND|QNAN)"
)
# What people type there, but which can also be a class.
_PLACEHOLDER = re.compile(r"na|nan|none|null|nil|missing|[-\u2013\u2014?.]+", re.IGNORECASE)


def is_placeholder(cell: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(cell))


def label(cell: str) -> str:
    """Read a cell as a class. Raises ValueError with the reason."""
    if _MISSING.fullmatch(cell):
        rename = " (if it is a class, rename it)" if cell.isalpha() else ""
        raise ValueError(f"is not a class but a missing value; fill it in{rename}")
    if cell.startswith('"') and cell.count('"') == 1:
        raise ValueError("opens a quote that is not closed")
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), cell)  # full-width digits
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0[0-5]", text) and float(text).is_integer():
        return str(int(float(text)))  # 10, saved as 1.0E+01
    whole = re.fullmatch(r"'?(-?\d+)(?:[.,]00?)?", text)  # 3, saved as 3.0
    return whole[1] if whole else " ".join(unicodedata.normalize("NFC", cell).split())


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
    if _MISSING.fullmatch(cell) or is_placeholder(cell):
        raise ValueError("is not a number but a missing value; fill it in")
    values = {_number(cell, m) for m in mark or ".,"}
    if values == {None}:
        like = " like 1,5" if mark == "," else ""
        hint = " (for classes: data.kind=classification)" if cell.isalpha() else ""
        raise ValueError(f"is not a number{like}{hint}")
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
