"""Describes each setting for `--help` and the manual."""

from collections.abc import Iterator

from sweep.config import files
from sweep.config.settings.keys import GROUPS, NAMED, SETTINGS
from sweep.config.settings.read import show


def choices(key: str) -> list[str]:
    """List the names that a setting takes, if it takes one of a few."""
    return list(files.options(key) if key in GROUPS else getattr(SETTINGS[key].read, "names", ()))


def reference() -> Iterator[tuple[str, str, str]]:
    """Give each setting's key as users type it, its default and its description."""
    for key, setting in SETTINGS.items():
        default = setting.default["name"] if key in NAMED else setting.default
        key = key.removesuffix(".name") if key.partition(".")[0] in NAMED else key
        names = " or ".join(f"`{name}`" for name in choices(key))
        listed = names.replace(" or ", ", ", names.count(" or ") - 1)
        description = f"{listed}. {setting.description}" if names else setting.description
        yield key, default if isinstance(default, str) else show(default), description
