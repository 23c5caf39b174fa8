"""Takes the place of `pynvml` where this folder is on PYTHONPATH. See ../fake_nvml.py."""

import runpy
from pathlib import Path

_fake = runpy.run_path(str(Path(__file__).parents[1] / "fake_nvml.py"))
_real = vars(_fake["real_library"]())
globals().update({name: value for name, value in _real.items() if name.startswith("NVML")})
globals().update(_fake["functions"]())
