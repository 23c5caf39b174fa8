"""Finds the keys that an interpolation may read, without resolving it."""

import re
from collections.abc import Iterable
from typing import Any

from sweep.config import tree

_NAME = re.compile(r"(?<![\w.-])\.*([\w-][\w.-]*+)(?!\s*:)")  # a resolver's name has a colon
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*\w+")


def keys_read(value: Any, config: tree.Tree, more: Iterable[str] = ()) -> set[str]:
    """List the leaves of `config`, and those of `more`, on which a value may depend.

    It may name too many, since a relative or computed key is matched by its parts.
    """
    leaves = dict.fromkeys(more) | dict(tree.leaves(config))
    found: set[str] = set()
    texts = [value]
    while texts:
        text = str(texts.pop())
        for name in _NAME.findall(_VARIABLE.sub("", text)) if "${" in text else ():
            part = f".{name.strip('.')}."
            keys = {k for k in leaves if part in f".{k}." or part.startswith(f".{k}.")} - found
            found |= keys
            texts += [leaves[key] for key in keys]
    return found
