"""Reads YAML files as people save them, and finds the packaged configs."""

import inspect
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from sweep.config import limits
from sweep.config.tree import Tree, plain
from sweep.errors import UsageError

PACKAGED = Path(__file__).parent.parent / "configs"
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16")


def dump(data: Any) -> str:
    """Write YAML that `undump` reads back exactly. JSON would lose integer keys and infinities."""
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=2**30)


def undump(text: str) -> Any:
    return yaml.load(text, limits.FastLoader)


def read_text(path: Path, encodings: Sequence[str] = UNICODE) -> str:
    """Read a user's YAML file, if it is in one of these encodings and within the limits."""
    import chardet  # charset-normalizer takes some valid UTF-8 for Windows-1252

    try:
        with path.open("rb") as file:
            data = file.read(limits.BYTES + 1)
        limits.check_size(len(data), path)
        found = chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=encodings, no_match_encoding="utf-8"
        )
        text = data.decode(found["encoding"] or "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    limits.check_yaml(text, path)
    return text


def package_header(text: str) -> str | None:
    """Find a file's `@package` header.

    Hydra itself misses the header behind a byte order mark, a comment or `---`.
    """
    for line in map(str.strip, text.splitlines()):
        if header := re.match(r"#\s*@package\s+(\S+)", line):
            return header[1]
        if line and not line.startswith(("#", "---", "%")):
            break
    return None


def parse(text: str, path: Path) -> Any:
    """Parse a file's contents by OmegaConf's rules, under which 1e-4 is a number."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    # `read_text` has applied our limits. OmegaConf 2.4's own would refuse 5,000 named classes.
    unlimited: Any = {"max_yaml_expanded_nodes"} & set(inspect.signature(OmegaConf.load).parameters)
    try:
        return plain(OmegaConf.load(io.StringIO(text), **dict.fromkeys(unlimited)))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError) as error:
        raise unreadable(error, text, path) from None


def unreadable(error: Exception, text: str, path: Path) -> UsageError:
    """Explain a parser's error, with the line and the likely fix."""
    if not isinstance(error, yaml.MarkedYAMLError):
        reason = "; ".join(part.strip() for part in str(error).splitlines()[:2])
        return UsageError(f"{path} is not a valid config: {reason}")
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    fix = "Check the indentation, and put quotes around values that hold : { } [ ] # or *."
    if "\t" in line:
        fix = "YAML allows no tabs here. Use spaces."
    elif line.startswith("```"):
        fix = "Remove the ``` lines."
    elif "\u00a0" in text:
        fix = "The file holds no-break spaces, as pasted text can. Use plain ones."
    elif "duplicate key" in str(error):
        fix = "Write each key once."
    problem = " ".join(filter(None, [error.context, error.problem]))
    return UsageError(f"{path}, line {number + 1}, is not valid YAML: {problem}.\n  {line}\n{fix}")


def options(group: str, folders: Sequence[Path] = ()) -> dict[str, Path]:
    """List a config group's files by name. The user's folders come before the package's."""
    return {
        path.stem: path
        for folder in reversed([*folders, PACKAGED])
        for path in sorted((folder / group).glob("*.yaml"))
    }


def read_mapping(path: Path) -> Tree:
    data = parse(read_text(path), path)
    if not isinstance(data, dict):
        raise UsageError(f"{path} holds a list. Write `key: value` lines.")
    return data
