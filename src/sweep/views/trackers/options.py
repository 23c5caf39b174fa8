"""The trackers that exist, what each needs, and its options."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from sweep.errors import UsageError, did_you_mean
from sweep.record.folder import Folder
from sweep.views.lines import sweep_name

DEFAULT_WAIT = 30


class Kind(NamedTuple):
    module: str
    distribution: str
    options: tuple[str, ...]


KINDS = {
    "tensorboard": Kind("tensorboardX", "tensorboardX", ("dir",)),
    "mlflow": Kind("mlflow", "mlflow-skinny", ("dir", "uri", "experiment")),
    "wandb": Kind("wandb", "wandb", ("dir", "project", "entity", "mode")),
}


def check_tracker(options: Mapping[str, Any]) -> None:
    name, names = options.get("name", "none"), ["none", *KINDS]
    if name not in names:
        raise UsageError(
            f"There is no tracker {name}.{did_you_mean(str(name), names)}"
            f" Choose one: tracker={'|'.join(names)}"
        )
    if name == "none":
        return
    if faults := [fault for item in options.items() if (fault := _fault(name, *item))]:
        raise UsageError("\n".join(faults))
    spec = find_spec(KINDS[name].module)
    if spec is None or spec.origin is None:  # without an origin it is only a folder of that name
        raise UsageError(
            f"tracker={name} needs a package that is not installed.\n"
            f"Install it:  pip install {KINDS[name].distribution}"
        )


def _fault(name: str, key: str, value: Any) -> str | None:
    valid = (*KINDS[name].options, "wait")
    if key not in ("name", *valid):
        hint = did_you_mean(key, valid)
        return f"tracker={name} has no option {key}.{hint} It has {', '.join(valid)}."
    if key == "wait":
        if type(value) in (int, float) and 0 <= value < 1e6:
            return None
        return f"tracker.wait is {value!r}, but must be a number of seconds, such as 30."
    if value is not None and not isinstance(value, str):
        return f"tracker.{key} is {value!r}, but must be text. Quote it, or set it to null."
    if key == "mode" and value not in (None, "online", "offline"):
        return f"tracker.mode is {value!r}. Choose one: tracker.mode=online|offline"
    if key == "dir" and value and "://" in value:
        return f"tracker.dir is {value}, but must be a folder on this machine."
    return None


def local_dir(folder: Folder, options: Mapping[str, Any]) -> Path:
    """Say where this sweep's tracker keeps its files. The libraries need a folder on disk."""
    if options.get("dir"):
        return Path(options["dir"]).expanduser().absolute() / sweep_name(folder)
    if folder.is_local:
        return Path(folder.uri(f"trackers/{options['name']}"))
    return Path.cwd() / "sweep-trackers" / options["name"] / sweep_name(folder)
