"""Turns libraries' training loops into reports. Each module loads only with its library."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook

from sweep.integrations import lightning
from sweep.trial.session import Precedence, active_session

# By the library's module: the module here whose `apply` gets it on import, and the precedence of
# its reports, if any. Their source is that module's first name. `apply` runs once in a process.
INTEGRATIONS: dict[str, tuple[str, Precedence | None]] = {
    "transformers.training_args": ("transformers.arguments", Precedence.TRAINER),
    "transformers.trainer": ("transformers.trainer", Precedence.TRAINER),
    "accelerate.accelerator": ("accelerate", Precedence.LOOP),
    "lightning_fabric": ("fabric", Precedence.LOOP),
    "lightning.fabric": ("fabric", Precedence.LOOP),
    "wandb": ("wandb", Precedence.TRACKER),
    "mlflow.tracking.client": ("trackers", Precedence.TRACKER),
    "torch.utils.tensorboard.writer": ("trackers", Precedence.TRACKER),
    "tensorboardX.writer": ("trackers", Precedence.TRACKER),
    "datasets.data_files": ("stores", None),
    "mlflow.utils.uri": ("stores", None),
    "mlflow.store.tracking.sqlalchemy_store": ("stores", None),
}


def install(staging: Path | None = None, command: bool = False) -> None:
    """Adapt the libraries in this process, now or when they are imported. Set the session first.

    Checkpoints are written in `staging`, a folder that the caller removes after the attempt.
    In a `command`, calls of trackers count too.
    """
    lightning.install(staging)
    for library, (module, precedence) in INTEGRATIONS.items():
        if precedence is not None and (session := active_session()):
            session.precedence[module.partition(".")[0]] = precedence
        if command or precedence != Precedence.TRACKER:
            register_post_import_hook(_apply, library)


@cache
def _apply(library: ModuleType) -> None:
    module, _ = INTEGRATIONS[library.__name__]
    import_module(f"{__name__}.{module}").apply(library)
