"""Tells from a script's source whether the words that its parser does not know are lost."""

import inspect
import linecache
import re
import traceback

_READERS = re.compile(
    r"parse_\w*args\w*\(|\bargv\b|SWEEP_TRIAL_DIR|\b(absl|click|fire|tyro|typer)\b"
)
_DISCARDS = re.compile(r"parse_known_args\(.*\)\[0\]|,\s*(\w+)\s*=[^=]*parse_known_args\(")


def throws_away_the_rest() -> bool:
    """Say whether the main script calls `parse_known_args`, and reads its words no other way."""
    for frame, number in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in ("sweep", "wrapt"):
            continue
        path = frame.f_code.co_filename
        source = "".join(linecache.getlines(path))
        found = module == "__main__" and _DISCARDS.search(linecache.getline(path, number))
        if not found or len(_READERS.findall(source)) > 1:
            return False
        return found[1] in (None, "_") or len(re.findall(rf"\b{found[1]}\b", source)) == 1
    return False
