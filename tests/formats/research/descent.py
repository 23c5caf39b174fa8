import tempfile
from pathlib import Path

from pause import before_step

import sweep


def descend(rate):
    """Yield each step's loss, which follows from the last one, and a checkpoint that holds it."""
    trial = sweep.current_trial()
    loss = float((trial.checkpoint / "loss").read_text()) if trial.checkpoint else 8.0
    for step in range(trial.step + 1, 5):
        before_step(step)
        loss *= rate
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "loss").write_text(str(loss))
            yield loss, folder
