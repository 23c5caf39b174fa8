"""Gives Lightning Fabric the trial's device and ranks, and turns what it logs into reports."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.lightning import arguments, devices, private
from sweep.integrations.logs import current_logs, mapping_in, recorder
from sweep.trial.session import active_session

Method = Callable[..., Any]


def apply(package: ModuleType) -> None:
    def init(wrapped: Method, fabric: Any, args: Any, kwargs: Any) -> None:
        session = active_session()
        if not session or os.environ.get("LT_CLI_USED") == "1":  # `fabric run` has placed it
            return wrapped(*args, **kwargs)
        plugins = [*arguments.kept_plugins(kwargs), *devices.plugins(package, session)]
        placed = devices.placement(package, session, kwargs, apart=False)
        wrapped(*args, **kwargs | placed | {"plugins": plugins})
        private.forbid_launching(fabric.strategy)

    patching.wrap(package.Fabric, "__init__", init)
    wrapper = recorder("fabric", mapping_in("metrics"), every_rank=True)
    patching.wrap(package.Fabric, "log_dict", wrapper)
    for name in ("setup", "setup_module"):
        patching.wrap(package.Fabric, name, _setup)


def _setup(wrapped: Method, fabric: Any, args: Any, kwargs: Any) -> Any:
    if (logs := current_logs()) and not devices.is_sharded(fabric.strategy):
        logs.keep(args[0] if args else kwargs["module"])
    return wrapped(*args, **kwargs)
