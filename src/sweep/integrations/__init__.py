"""Turns libraries' training loops into reports. Each module loads only with its library."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook

from sweep.integrations import lightning

# By a library's module: ours, whose `apply` takes it. The patches do nothing without a session.
_LOOPS = {
    "transformers.training_args": "transformers.arguments",
    "transformers.trainer": "transformers.trainer",
    "accelerate.accelerator": "accelerate",
    "lightning_fabric": "fabric",
    "lightning.fabric": "fabric",
}
_COMMANDS = {
    "wandb": "wandb",
    "mlflow.tracking.client": "trackers",
    "torch.utils.tensorboard.writer": "trackers",
    "tensorboardX.writer": "trackers",
}


def install(scratch: Path | None = None, command: bool = False) -> None:
    """Adapt the libraries in this process, now or when they are imported. Set the session first.

    Checkpoints are written in `scratch`, a local folder that the caller removes after the attempt.
    In a `command`, calls of trackers count too.
    """
    lightning.install(scratch)
    for name in _LOOPS | (_COMMANDS if command else {}):
        register_post_import_hook(_apply, name)


@cache
def _apply(library: ModuleType) -> None:
    import_module(f"{__name__}.{(_LOOPS | _COMMANDS)[library.__name__]}").apply(library)
