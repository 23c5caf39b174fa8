"""A stored copy of the user's config, from which Hydra composes it without the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sweep.config.tree import Tree
from sweep.errors import UsageError, did_you_mean

ROOT = "_root_"  # the primary config, where the user names none


@dataclass
class ConfigSnapshot:
    config_name: str | None = ROOT
    overrides: list[str] = field(default_factory=list)
    files: dict[str, Tree] = field(default_factory=dict)  # by name: {"package", "config"}
    groups: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # the overrides' keys as typed, swept ones too
    job_name: str = "sweep"
    version_base: str = "1.3"
    now: dict[str, str] = field(default_factory=dict)  # ${now:...} as it was at the start
    # Pickles of the ConfigStore's nodes, by name, where no script registers them in a trial.
    schemas: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # where a resume finds further options


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Raise Hydra's errors about a config as UsageError."""
    import yaml
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf.errors import OmegaConfBaseException

    try:
        yield
    except MissingConfigException as error:
        raise UsageError(_missing(error)) from None
    except RecursionError:
        raise UsageError(
            "The config is nested too deeply, or a defaults list includes itself. Flatten it."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        parts = (str(part).strip() for part in (error, error.__cause__) if part)
        message = "\n".join(dict.fromkeys(filter(None, parts)))
        raise UsageError(message.replace(f"In '{ROOT}': ", "")) from None


def _missing(error: Any) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if not group or not error.options:
        first = str(error).splitlines()[0].replace(f"In '{ROOT}': ", "").split(" Check that")[0]
        return f"{first.rstrip('.')}. Name the folder that holds it with --config-dir."
    return (
        f"There is no {group}/{name}.yaml.{did_you_mean(name, error.options)} "
        f"The options of {group} are {', '.join(error.options)}."
    )
