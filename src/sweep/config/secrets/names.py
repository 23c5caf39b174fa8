"""Says by its name whether a key, an option or a variable holds a secret."""

import os
import re
from functools import lru_cache

HINTS = ("key", "token", "secret", "pass", "pw", "cred", "auth")  # every such name has one
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_OWNERS = (
    "api|access|auth|bearer|private|licen[cs]e|client|session|refresh|account|service|app|admin"
    "|subscription|signing|encryption|db|smtp|hf|hub|wandb|comet|neptune|openai|github|slack|aws"
)
# These match a name's words, joined by _, with a dot between the parts of a key.
_SURE = re.compile(
    rf"(pass_?(word|wd|phrase)s?|(\b|_)(secrets?|credentials?|creds|authorization)"
    rf"|(\b|_)({_OWNERS})[_.]?(key|token|pass|pwd?)|api_(key|token)s)"
    r"(_(key|id|base|value|str|string|prod|dev|test|old|new|read|write))*$"
    r"|\b(secrets|credentials|passwords|api_keys)\."
)
_LIKELY = re.compile(r"token$|(\b|_)(pwd?|auth)$|\b(key|pass)$")
_POSSIBLE = re.compile(r"(key|_pass)$")
_ABOUT_ONE = re.compile(
    r"[_.](file|path|dir|name|user|username|env|var|type|len|length|size|url|host|region|mode)$"
    r"|(\b|_)(pad|eos|bos|unk|cls|sep|mask|start|end|stop|special|image|per|max|min|num)_token$"
)
_NOTHING = re.compile(
    r"(?i)|true|false|yes|no|on|off|none|null|auto|\W+|[-+]?(\d{1,3}|\d*\.\d+(e[-+]?\d+)?)|\$\w+"
)
_ORDINARY = re.compile(r"(?s).{,5}|[a-z_/]{,11}|\d+|[<\[].*[>\]]")  # as a text model's tokens are
_RANDOM = re.compile(r"(?=(.*?\d){3})[\w+/=-]{20,}")


def is_secret(name: str, value: str | None = None) -> bool:
    """Say whether this name holds a secret. Where it leaves a doubt, the value's look decides."""
    doubt = _doubt(name)
    if doubt is None or value is None:
        return doubt is not None and doubt < 2
    if _NOTHING.fullmatch(value) or (value[0] == "/" and os.path.exists(value)):
        return False
    if doubt == 2:
        return bool(_RANDOM.fullmatch(value[:100]))
    return doubt == 0 or not _ORDINARY.fullmatch(value)


def is_surely_secret(name: str) -> bool:
    return _doubt(name) == 0


def may_be_secret(name: str) -> bool:
    return _doubt(name) is not None


@lru_cache(2**12)
def _doubt(name: str) -> int | None:
    """Give 0 for a sure name, 1 for a likely and 2 for a possible one."""
    words = ".".join("_".join(_WORD.findall(part)) for part in name.split(".")).lower()
    words = re.sub(r"\.(values?|choices|default)$", "", words)
    if _ABOUT_ONE.search(words) or name in ("PWD", "OLDPWD"):
        return None
    if _SURE.search(words):
        return 0
    if _POSSIBLE.search(words) or _LIKELY.search(words):
        return 1 if name.isupper() or _LIKELY.search(words) else 2
    return None
