"""A manifest: which clips there are, their targets, and which of them are for validation."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweep.errors import UsageError, did_you_mean
from sweep.experiments.wav2vec import audio
from sweep.experiments.wav2vec.cells import decimal_mark, is_placeholder, label, number
from sweep.experiments.wav2vec.table import Table, column_name, read_table

EMBEDDED = Path(__file__).parent / "speech" / "manifest.csv"
KINDS = ("classification", "regression")
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
LISTED = 50

Fault = tuple[int, str]


@dataclass(frozen=True)
class Clip:
    row: int
    name: str  # the path as the manifest gives it
    path: Path
    target: str | float  # a class, or a number
    split: str


@dataclass(frozen=True)
class Manifest:
    train: list[Clip]
    val: list[Clip]
    classes: list[str]  # empty for regression
    notices: list[str] = field(default_factory=list)  # what is usable, but may be a mistake

    def targets(self, clips: list[Clip]) -> list[float]:
        index: dict[str | float, int] = {name: i for i, name in enumerate(self.classes)}
        return [index[clip.target] if index else float(clip.target) for clip in clips]


def read_manifest(
    manifest: str | Path | None,
    target: str,
    kind: str,
    val_fraction: float = 0.2,
    seed: int = 0,
    *,
    check_audio: bool = False,
) -> Manifest:
    """Read and check a manifest.

    Raises UsageError with every faulty row. Rows of the test split are left out, unread.
    """
    if kind not in KINDS:
        raise UsageError(
            f"data.kind is {' or '.join(KINDS)}, not {kind}.{did_you_mean(str(kind), KINDS)}"
        )
    if not (isinstance(val_fraction, float) and 0 < val_fraction < 1):
        raise UsageError(f"data.val_fraction is {val_fraction}; it must lie between 0 and 1.")
    file = Path(str(manifest)).expanduser() if manifest else EMBEDDED
    table = read_table(file, "path")
    clips, faults = _clips(file, table, str(target), kind)
    if check_audio:
        with ThreadPoolExecutor() as pool:
            found = zip(clips, pool.map(audio.fault, [c.path for c in clips]), strict=True)
            faults += [(clip.row, f"{clip.path} {fault}") for clip, fault in found if fault]
    _refuse(file, faults)
    if not any(clip.split == "val" for clip in clips):
        clips = _split(clips, kind, val_fraction, seed)
    train, val = ([c for c in clips if c.split == split] for split in ("train", "val"))
    if len(train) < 2 or not val:
        raise UsageError(
            f"{file} gives {len(train)} clips for training and {len(val)} for validation. "
            "It needs at least 2 and 1."
            + (" For a numeric target, use data.kind=regression." if len(train) > 2 else "")
        )
    if len({clip.target for clip in train}) < 2:
        raise UsageError(f"In {file}, every training clip has the same {target}: nothing to learn.")
    classes = sorted({str(clip.target) for clip in train}) if kind == "classification" else []
    _refuse(file, _mismatches(train, val, classes))
    return Manifest(train, val, classes, [f"{file}: {text}" for text in _notices(table, clips)])


def _clips(file: Path, table: Table, target: str, kind: str) -> tuple[list[Clip], list[Fault]]:
    wanted = ("path", column_name(target), "split")
    if wanted[1] not in table.columns:
        raise UsageError(
            f"{file} has no column {target}.{did_you_mean(wanted[1], table.columns)} Set "
            f"data.target to one of: {', '.join(c for c in table.columns if c and c != 'path')}"
        )
    if twice := [name for name in wanted if table.columns.count(name) > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]}. Rename one.")
    rows, faults = [], []
    for row, cells in table.rows:
        named = dict(zip(table.columns, cells, strict=False))
        name, value = named.get("path", ""), named.get(wanted[1], "")
        split = named.get("split", "") if "split" in table.columns else "train"
        if row == table.rows[-1][0] and _is_total(name or next(filter(None, cells))):
            continue
        if len(cells) > len(table.columns):
            faults.append((row, "has more cells than the header; quote those with a separator"))
        elif not name:
            faults.append((row, f"has no path, only {', '.join(filter(None, cells))[:60]!r}"))
        elif split.casefold() not in SPLITS:
            faults.append((row, f"{name}: split is {split!r}, not train, val or test"))
        elif SPLITS[split.casefold()] != "test":
            rows.append((row, name, value, SPLITS[split.casefold()]))
    mark = decimal_mark(value for _, _, value, _ in rows) if kind == "regression" else None
    clips = []
    for row, name, value, split in rows:
        try:
            parsed = number(value, mark) if kind == "regression" else label(value)
        except ValueError as error:
            faults.append((row, f"{name}: {target} {value!r} {error}"))
            parsed = value
        name = name.replace("\\", "/")
        clips.append(Clip(row, name, _locate(file.parent, name), parsed, split))
    return clips, faults


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(r"(grand )?totals?:?|sum:?", cell, re.IGNORECASE))


def _notices(table: Table, clips: list[Clip]) -> Iterator[str]:
    if table.commented:
        yield f"clips behind a # are left out ({_rows(table.commented)}). To use one, remove the #."
    classes: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        if isinstance(clip.target, str):
            classes[clip.target.casefold()][clip.target].append(clip.row)
    for folded, spellings in classes.items():
        listed = " and ".join(f"{name!r} ({_rows(rows)})" for name, rows in spellings.items())
        if len(spellings) > 1:
            yield (
                f"the classes {listed} differ only in letter case, and are kept apart. "
                "If they are one class, spell them alike."
            )
        if is_placeholder(folded):
            yield f"{listed} is taken for a class. If it marks a missing value, fill it in."


def _rows(rows: list[int]) -> str:
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows[:5]))}{more}"


def _locate(folder: Path, name: str) -> Path:
    """Find a clip's file. macOS and other systems spell accented names differently."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    paths = [folder / os.path.expanduser(spelling) for spelling in dict.fromkeys(spellings)]
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])


def _split(clips: list[Clip], kind: str, fraction: float, seed: int) -> list[Clip]:
    """Hold out the same share of each class, whatever the order of the rows."""
    groups = defaultdict(set)
    for clip in clips:
        groups[clip.target if kind == "classification" else ""].add(clip.name)
    held_out = set()
    for names in groups.values():
        order = sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
        held_out.update(order[: min(len(order) - 1, max(1, round(fraction * len(order))))])
    return [replace(clip, split="val") if clip.name in held_out else clip for clip in clips]


def _mismatches(train: list[Clip], val: list[Clip], classes: list[str]) -> list[Fault]:
    trained, known = {clip.path: clip.row for clip in train}, set(classes)
    folded = {name.casefold(): name for name in classes}
    faults = []
    for clip in val:
        if clip.path in trained:
            faults.append((clip.row, f"{clip.name} is also trained on (row {trained[clip.path]})"))
        elif known and clip.target not in known:
            twin = folded.get(str(clip.target).casefold())
            nearest = did_you_mean(str(clip.target), classes)
            nearest = f" It differs only in letter case from {twin!r}." if twin else nearest
            faults.append((clip.row, f"no training clip has the class {clip.target!r}.{nearest}"))
    return faults


def _refuse(file: Path, faults: list[Fault]) -> None:
    if not faults:
        return
    rows = len({row for row, _ in faults})
    lines = [f"  row {row}: {text}" for row, text in sorted(faults)[:LISTED]]
    if rest := sorted({row for row, _ in sorted(faults)[LISTED:]}):
        more = ", ..." if len(rest) > 10 * LISTED else ""
        lines.append(f"  also rows {', '.join(map(str, rest[: 10 * LISTED]))}{more}")
    raise UsageError(
        f"{file} has {rows} {'row' if rows == 1 else 'rows'} that cannot be used:\n"
        + "\n".join(lines)
        + "\nFix or remove them. Rows count from the file's first line, and paths from its folder."
    )
