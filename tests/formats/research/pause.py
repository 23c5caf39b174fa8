import signal
from pathlib import Path

import sweep


def before_step(step):
    """Say what runs, and stand still in trial 1 if the driver is to be killed."""
    if (sweep.current_trial().number, step) == (1, 3) and Path("hold").exists():
        Path("held").touch()
        signal.pause()
    print(f"training step {step}", flush=True)
