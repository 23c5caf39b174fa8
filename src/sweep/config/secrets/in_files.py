"""Says whether one of the user's files, or a pickled task, has a secret in it."""

import re
from base64 import b64decode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from pathlib import Path

import yaml

from sweep.config import files, limits
from sweep.config.secrets import places
from sweep.config.secrets.mask import Mask
from sweep.config.secrets.names import HINTS, is_surely_secret
from sweep.errors import UsageError

_IN_CODE = re.compile(r"""(['"])(?![a-z]*_[a-z_]*\1)\S+\1""")  # quoted, and no name or sentence
_LARGEST_CONFIG = 2**16  # that is parsed, for the secrets that are not on their name's line
_PICKLES_START = 2**20  # that is searched for names


def pickle_has_secret(pickled: str, mask: Mask) -> bool:
    """Go by a variable's name alone, as a pickle keeps names and values apart."""
    text = b64decode(pickled).decode("latin-1")
    start = text[:_PICKLES_START]
    names = {name for name in re.findall(r"[A-Za-z_]{5,60}", start) if _has_hint(name)}
    by_name = any(is_surely_secret(name) or name.endswith("TOKEN") for name in names)
    return by_name or mask.finds(text) or any(places.in_urls(start))


def _has_hint(text: str) -> bool:
    lower = text.lower()
    return any(hint in lower for hint in HINTS)


def has_secret(file: Path, mask: Mask) -> bool:
    try:
        data = file.read_bytes()
    except OSError:
        return False
    text = data.decode("utf-16" if data[:2] in (BOM_UTF16_BE, BOM_UTF16_LE) else "utf-8", "replace")
    # A number may be a word's in a vocabulary, and in code `token=name` is no secret.
    named = (
        (start, end)
        for start, end in places.after_names(text)
        if not text[start:end].isdigit()
        and (file.suffix != ".py" or _IN_CODE.fullmatch(text, start - 1, end + 1))
    )
    spans = places.literal(text, [*places.in_urls(text), *named])
    if mask.finds(text) or any(text[start] not in "{$%<" for start, _ in spans):
        return True
    is_config = file.suffix in (".yaml", ".yml", ".json") and len(data) <= _LARGEST_CONFIG
    if is_config and _has_hint(text):
        with suppress(UsageError, yaml.YAMLError, ValueError):
            limits.check_yaml(text, file)
            return bool(mask.data(config := files.undump(text)) != config)
    return False
