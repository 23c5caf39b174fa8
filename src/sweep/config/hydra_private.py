"""Every use of Hydra's and OmegaConf's private API.

Hydra has no public way to learn which files a composition read, or to compose from a copy.
"""

import base64
import inspect
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from hydra import version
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
from hydra.core import utils
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from sweep import patching
from sweep.config import files, limits, trial_values
from sweep.config.overrides import Line
from sweep.config.snapshot import ConfigSnapshot
from sweep.config.tree import Tree, plain
from sweep.errors import UsageError

# Takes a config's name and its {"package", "config"}, and may change them.
Adapt = Callable[[str, Tree], None]

# The resolvers that each process registers for itself.
_HYDRAS_RESOLVERS = (
    *("now", "hydra", "python_version", "sweep"),
    *("hydra_override_dirname", "hydra_deprecated_override_dirname"),
)


def _name(config_path: str) -> str:
    return config_path.removesuffix(".yaml")


@patching.overrides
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


@patching.overrides
class _Schemas(StructuredConfigSource):
    """Serves the ConfigStore, and before that a snapshot's nodes. With `keeps`, it fills those."""

    def __init__(self, snapshot: ConfigSnapshot, keeps: bool) -> None:
        super().__init__("schema", "structured://")
        self.snapshot, self.keeps = snapshot, keeps

    def load_config(self, config_path: str) -> ConfigResult:
        name, kept = _name(config_path), self.snapshot.schemas
        if name in kept and not self.keeps:
            config, header = pickle.loads(base64.b64decode(kept[name]))
            return ConfigResult(self.provider, "structured://", config, header)
        result = super().load_config(config_path)
        if self.keeps and name not in kept and result.provider not in ("hydra", "sweep"):
            import cloudpickle

            try:
                kept[name] = base64.b64encode(
                    cloudpickle.dumps((result.config, result.header))
                ).decode()
            except Exception as error:
                raise UsageError(
                    f"The config {name} cannot be sent to a trial's process: {error}. "
                    "Define its classes in a module that can be imported."
                ) from None
        return result

    def is_group(self, config_path: str) -> bool:
        found = super().is_group(config_path)
        if found and self.keeps and config_path not in self.snapshot.groups:
            self.snapshot.groups.append(config_path)
        return found

    def is_config(self, config_path: str) -> bool:
        return _name(config_path) in self.snapshot.schemas or super().is_config(config_path)


_Schemas.__name__ = StructuredConfigSource.__name__  # Hydra checks its last source by name


class _Copier:
    """Wraps a source, and copies what is read from it into a snapshot."""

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

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if self.source.scheme() != "file" or results_filter != ObjectType.CONFIG:
            return self.source.list(config_path, results_filter)
        # Hydra 1.4's own listing fails on a folder that holds a .yml file.
        return [path.stem for path in Path(self.source.path, config_path).glob("*.yaml")]

    def load_config(self, config_path: str) -> ConfigResult:
        name = _name(config_path)
        if name not in self.snapshot.files:
            self.snapshot.files[name] = self._read(name, config_path)
        return _Copy(self.snapshot).load_config(name)

    def _read(self, name: str, config_path: str) -> Tree:
        if self.adapt is None or self.source.scheme() != "file":
            self._check_limits(name)
            result = self.source.load_config(config_path)
            return {"package": result.header["package"], "config": plain(result.config)}
        path = Path(self.source.path, f"{name}.yaml")
        text = files.read_text(path)
        entry = {"package": files.package_header(text), "config": files.parse(text, path)}
        self.adapt(name, entry)
        return entry

    def _check_limits(self, name: str) -> None:
        root = {"file": Path, "pkg": resources.files}.get(self.source.scheme())
        if root and (path := root(self.source.path).joinpath(f"{name}.yaml")).is_file():
            with path.open("rb") as file:
                data = file.read(limits.BYTES + 1)
            limits.check_size(len(data), path)
            limits.check_yaml(data.decode(errors="replace"), path)


class _Repository(ConfigRepository):
    """Finds configs in a snapshot, and before that on a search path if it is given one."""

    def __init__(
        self,
        snapshot: ConfigSnapshot,
        path: ConfigSearchPath | None,
        adapt: Adapt | None,
        keep_schemas: bool,
    ) -> None:
        self.schemas = _Schemas(snapshot, keep_schemas)
        self.snapshot, self.adapt, self.live = snapshot, adapt, path is not None
        patching.require(ConfigRepository, "initialize_sources")
        super().__init__(path or ConfigSearchPathImpl())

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
            self.schemas,
        ]


class Loader(ConfigLoaderImpl):
    """Composes from a snapshot's files. Given a search path, it fills the snapshot from that."""

    def __init__(
        self,
        snapshot: ConfigSnapshot,
        path: ConfigSearchPath | None = None,
        adapt: Adapt | None = None,
        keep_schemas: bool = False,
    ) -> None:
        Plugins.instance()  # registers the config sources, and configs such as hydra/sweeper/basic
        schemas = ConfigSearchPathImpl()
        schemas.append("schema", "structured://")
        super().__init__(path or schemas)
        self.snapshot = snapshot
        if path and not snapshot.folders:
            places = (
                each.path
                for each in path.get_path()
                if "://" not in each.path.removeprefix("file://")
            )
            snapshot.folders = [os.path.abspath(each.removeprefix("file://")) for each in places]
        patching.replace(self, "repository", _Repository(snapshot, path, adapt, keep_schemas))

    def compose(self, overrides: Sequence[str], skip_missing: bool = False) -> DictConfig:
        """Compose the snapshot's config, with Hydra's globals as they were at the sweep's start."""
        snapshot = self.snapshot
        register_resolvers()
        # `version.setbase` would warn, and Hydra 1.4's refuses the bases that 1.3 may have stored.
        version.VersionBase.instance().setbase(version._get_version(snapshot.version_base))
        utils.JobRuntime().set("name", snapshot.job_name)
        mode = RunMode.MULTIRUN if skip_missing else RunMode.RUN
        config = self.load_configuration(snapshot.config_name, list(overrides), mode)
        OmegaConf.get_cache(config)["now"].update({(k,): v for k, v in snapshot.now.items()})
        return config

    def is_group(self, key: str) -> bool:
        return self.repository.group_exists(key.split("@")[0])

    def selects(self, line: Line) -> bool:
        """Whether a line bears on which files are read."""
        if line.swept or isinstance(line.value, dict):
            return False
        return line.key == "hydra.searchpath" or self.is_group(line.key)

    def has(self, name: str) -> bool:
        return self.repository.config_exists(name)

    def copy(self, name: str) -> None:
        self.repository.load_config(name)


def apply_overrides(config: DictConfig, lines: list[str]) -> None:
    """Change a composed config's values, as the last step of a composition does."""
    apply = patching.require(ConfigLoaderImpl, "_apply_overrides_to_config")
    apply(OverridesParser.create().parse_overrides(lines), config)


def search_path(folders: Sequence[Path]) -> ConfigSearchPath:
    path = create_config_search_path(None)
    for folder in folders:
        path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    return path


def frozen_times(config: DictConfig) -> dict[str, str]:
    """Return the text that each ${now:...} in a config has given, by pattern."""
    return {pattern: text for (pattern,), text in OmegaConf.get_cache(config)["now"].items()}


@contextmanager
def as_current(config: DictConfig) -> Iterator[None]:
    """Make `HydraConfig.get()` and ${hydra:...} read this config."""
    current = HydraConfig.instance()
    with patching.replaced(current, "cfg", None):
        current.set_config(config)
        yield


def run_job(
    task: Callable[[DictConfig], Any],
    config: DictConfig,
    snapshot: ConfigSnapshot,
    *,
    in_sweep_dir: bool,
    configure_logging: bool,
) -> Any:
    """Call a task as Hydra does, in `hydra.run.dir` or in its folder of `hydra.sweep.dir`."""
    context = HydraContext(config_loader=Loader(snapshot), callbacks=Callbacks(config))
    if hasattr(context, "execution_whitelist"):  # Hydra 1.4 would drop that of @hydra.main
        from hydra._internal.execution_policy import _get_active_execution_whitelist

        context.execution_whitelist = _get_active_execution_whitelist()
    return utils.run_job(
        task_function=task,
        config=config,
        job_dir_key="hydra.sweep.dir" if in_sweep_dir else "hydra.run.dir",
        job_subdir_key="hydra.sweep.subdir" if in_sweep_dir else None,
        hydra_context=context,
        configure_logging=configure_logging,
    ).return_value


def job_folder() -> Path:
    """Give the output folder of the running job."""
    return Path(HydraConfig.get().runtime.output_dir)


def job_configs() -> list[Path]:
    """List the copies of its config that Hydra has written for the running job."""
    subdir = HydraConfig.get().output_subdir
    paths = (job_folder() / str(subdir) / f"{n}.yaml" for n in ("config", "hydra", "overrides"))
    return [path for path in paths if subdir and path.exists()]


def job_return(value: Any, failed: bool, **fields: Any) -> Any:
    """Build the JobReturn that a sweeper gives for one job."""
    status = utils.JobStatus.FAILED if failed else utils.JobStatus.COMPLETED
    result = utils.JobReturn(status=status, **fields)
    result.return_value = value
    return result


def register_resolvers() -> None:
    """Register Hydra's own resolvers, such as ${now:...}, and ${sweep:...}."""
    utils.setup_globals()
    if not OmegaConf.has_resolver("sweep"):
        with warnings.catch_warnings(action="ignore"):  # OmegaConf 2.4 has another name for it
            OmegaConf.register_new_resolver("sweep", trial_values.value)


def user_resolvers() -> dict[str, Any]:
    """Return the registered resolvers that are neither OmegaConf's nor Hydra's."""
    return {
        name: resolver
        for name, resolver in BaseContainer._resolvers.items()
        if not name.startswith("oc.") and name not in _HYDRAS_RESOLVERS
    }


def add_resolver(name: str, resolver: Any) -> None:
    """Register one of another process's `user_resolvers`, unless the name is taken."""
    BaseContainer._resolvers.setdefault(name, resolver)


@contextmanager
def instead_of_hydra_main(action: Callable[[Callable[..., Any]], None]) -> Iterator[None]:
    """Hand the first @hydra.main function that is called to `action`, and do not run it."""
    with ExitStack() as patch:

        def once(*, task_function: Callable[..., Any], **_: Any) -> None:
            patch.close()
            action(task_function)

        patch.enter_context(patching.replaced(sys.modules["hydra.main"], "_run_hydra", once))
        yield


def caller_of_hydra_main() -> str | None:
    """Name the module whose top-level code led to the running @hydra.main function, if any."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_run_hydra":
        frame = frame.f_back
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__", "").startswith(("_pytest.", "unittest.", "IPython.")):
            return None
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None
