"""Makes an unchanged Lightning `Trainer` report, checkpoint, resume and use the trial's devices."""

from pathlib import Path
from types import ModuleType

import wrapt

from sweep.integrations.lightning import patches
from sweep.integrations.lightning.private import hooks

# Two copies of the same code, with unrelated base classes.
IMPORT_NAMES = ("pytorch_lightning", "lightning.pytorch")


def install(staging: Path | None = None) -> None:
    """Adapt Lightning in this process, now or when it is imported. Call it after `set_session`.

    Checkpoints are written in `staging`, a folder that the caller removes after the
    attempt. The default is a temporary folder that goes when the process exits in order.
    """
    patches.start_task(staging)
    for name in IMPORT_NAMES:
        wrapt.register_post_import_hook(_on_import, name)
    for name in hooks.TRACKER_RUNS:
        wrapt.register_post_import_hook(patches.apply_to_tracker, name)


def _on_import(lightning: ModuleType) -> None:
    patches.apply(lightning)
