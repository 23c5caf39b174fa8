"""Every use of Hydra's and OmegaConf's private API.

Hydra has no public way to learn which files a composition read, or to compose from a copy.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource,
)
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import HydraContext, RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from packaging.version import Version

from sweep.config import files
from sweep.config.snapshot import ConfigSnapshot
from sweep.config.tree import Tree, plain

# Takes a config's name and its {"package", "config"}, and may change them.
Adapt = Callable[[str, Tree], None]

# Plugins register configs, such as hydra/sweeper/basic. Done here, a fork server does it once.
Plugins.instance()


def _name(config_path: str) -> str:
    return config_path.removesuffix(".yaml")


class _Copy(ConfigSource):
    """Serves the files of a snapshot."""

    def __init__(self, snapshot: ConfigSnapshot) -> None:
        super().__init__("sweep", "stored://the sweep's copy")
        self.snapshot = snapshot

    @staticmethod
    def scheme() -> str:
        return "stored"

    def load_config(self, config_path: str) -> ConfigResult:
        entry = self.snapshot.files[_name(config_path)]
        config = OmegaConf.create(entry["config"])
        return ConfigResult(self.provider, self.path, config, {"package": entry["package"]})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in self.snapshot.groups

    def is_config(self, config_path: str) -> bool:
        return _name(config_path) in self.snapshot.files

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        parts = (name.rpartition("/") for name in self.snapshot.files)
        return [option for group, _, option in parts if group == config_path]


class _Copier:
    """Stands for a source, and copies what is read from it into a snapshot."""

    def __init__(self, source: ConfigSource, snapshot: ConfigSnapshot, adapt: Adapt | None) -> None:
        self.source, self.snapshot, self.adapt = source, snapshot, adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def __repr__(self) -> str:
        return repr(self.source)

    def is_group(self, config_path: str) -> bool:
        found = self.source.is_group(config_path)
        if found and Path(self.source.path) == files.PACKAGED and config_path == "experiment":
            # To a user whose config has a key of that name, `experiment=x` sets that key.
            found = config_path not in self.snapshot.files.get(
                self.snapshot.config_name or "", {}
            ).get("config", ())
        if found and config_path not in self.snapshot.groups:
            self.snapshot.groups.append(config_path)
        return found

    def load_config(self, config_path: str) -> ConfigResult:
        name = _name(config_path)
        if name not in self.snapshot.files:
            self.snapshot.files[name] = self._read(name, config_path)
        return _Copy(self.snapshot).load_config(name)

    def _read(self, name: str, config_path: str) -> Tree:
        if self.adapt is None or self.source.scheme() != "file":
            result = self.source.load_config(config_path)
            return {"package": result.header["package"], "config": plain(result.config)}
        path = Path(self.source.path, f"{name}.yaml")
        text = files.read_text(path)
        entry = {"package": files.package_header(text), "config": files.parse(text, path)}
        self.adapt(name, entry)
        return entry


class _Repository(ConfigRepository):
    def __init__(
        self, snapshot: ConfigSnapshot, path: ConfigSearchPath | None, adapt: Adapt | None
    ) -> None:
        self.snapshot, self.adapt, self.live = snapshot, adapt, path is not None
        self.initialize_sources(path or ConfigSearchPathImpl())

    def __deepcopy__(self, memo: Any) -> "_Repository":
        return self

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        found: list[Any] = []
        for place in config_search_path.get_path() if self.live else ():
            if place.provider not in ("hydra", "schema"):
                kind = SourcesRegistry.instance().resolve(self._get_scheme(place.path))
                found.append(_Copier(kind(place.provider, place.path), self.snapshot, self.adapt))
        self.sources = [
            ImportlibResourcesConfigSource("hydra", "pkg://hydra.conf"),
            *found,
            _Copy(self.snapshot),
            StructuredConfigSource("schema", "structured://"),
        ]


class Loader(ConfigLoaderImpl):
    """Composes from a snapshot's files. Given a search path, it fills the snapshot from that."""

    def __init__(
        self,
        snapshot: ConfigSnapshot,
        path: ConfigSearchPath | None = None,
        adapt: Adapt | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.repository = _Repository(snapshot, path, adapt)
        if path is None:
            path = ConfigSearchPathImpl()
            path.append("schema", "structured://")
        self.config_search_path = path

    def compose(self, overrides: Sequence[str], skip_missing: bool = False) -> DictConfig:
        """Compose the snapshot's config, with Hydra's globals as they were at the sweep's start."""
        snapshot = self.snapshot
        setup_globals()
        VersionBase.instance().setbase(Version(snapshot.version_base))
        JobRuntime().set("name", snapshot.job_name)
        mode = RunMode.MULTIRUN if skip_missing else RunMode.RUN
        config = self.load_configuration(snapshot.config_name, list(overrides), mode)
        OmegaConf.get_cache(config)["now"].update({(k,): v for k, v in snapshot.now.items()})
        return config

    def is_group(self, key: str) -> bool:
        return self.repository.group_exists(key.split("@")[0])

    def has(self, name: str) -> bool:
        return self.repository.config_exists(name)

    def copy(self, name: str) -> None:
        self.repository.load_config(name)


def search_path(folders: Sequence[Path]) -> ConfigSearchPath:
    path = create_config_search_path(None)
    for folder in folders:
        path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    return path


def context(loader: ConfigLoader, config: DictConfig) -> HydraContext:
    return HydraContext(config_loader=loader, callbacks=Callbacks(config))


def resolvers() -> dict[str, Any]:
    """OmegaConf's own registry, to read and to add to."""
    return BaseContainer._resolvers


@contextmanager
def instead_of_hydra_main(action: Callable[[Callable[..., Any]], None]) -> Iterator[None]:
    """A function under @hydra.main, when called, is handed to `action` and not run."""
    module: Any = sys.modules["hydra.main"]
    original = module._run_hydra

    def once(*, task_function: Callable[..., Any], **_: Any) -> None:
        module._run_hydra = original
        action(task_function)

    module._run_hydra = once
    try:
        yield
    finally:
        module._run_hydra = original


def caller_of_hydra_main() -> str | None:
    """The module whose top-level code led to the running @hydra.main function, if it is one."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_run_hydra":
        frame = frame.f_back
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__", "").startswith(("_pytest.", "unittest.", "IPython.")):
            return None
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None
