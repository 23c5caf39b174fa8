"""Says whether one of the user's files has a secret written into it."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from pathlib import Path

import yaml

from sweep.config import files, limits
from sweep.config.secrets import places
from sweep.config.secrets.mask import Mask
from sweep.config.secrets.names import HINTS
from sweep.errors import UsageError

_IN_CODE = re.compile(r"""(['"])(?![a-z]*_[a-z_]*\1)\S+\1""")  # quoted, and no name or sentence
_LARGEST_CONFIG = 2**16  # that is parsed, for the secrets that are not on their name's line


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
    if is_config and any(hint in text.lower() for hint in HINTS):
        with suppress(UsageError, yaml.YAMLError, ValueError):
            limits.check_yaml(text, file)
            return bool(mask.data(config := files.undump(text)) != config)
    return False
