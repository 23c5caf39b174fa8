"""Checks the forecast of `plan --probe` against the sweep that it is made for.

python benchmarks/forecast.py [SWEEP ...] [--seed 0]
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sweep.config.settings.values import duration, size
from sweep.record.folder import Folder

LR = "+lr=tag(log,interval(1e-4,1e-1))"
SWEEPS = {
    "perceptron": f"{LR} +width=32,128,384 +batch=16,64,256 +epochs=27 searcher=gp sweep.trials=24",
    "forest": "+trees=int(tag(log,interval(10,200))) +depth=range(2,13)"
    " +features=interval(0.05,0.5) sweep.metric=null searcher=random sweep.trials=20",
    "convolutions": f"{LR} +width=8,16,48 +batch=16,32,128 +rounds=12 sweep.trials=14",
    "recurrent": f"{LR} +width=16,64,192 +batch=16,64 +rounds=18 pruner=adaptive sweep.trials=16",
    "boosting": f"{LR} +depth=1,2,3,4 searcher=tpe sweep.trials=12 sweep.pattern='error.(.+)'",
}
HERE = Path(__file__).parent


def compare(name: str, seed: int) -> str:
    """Probe, then sweep, and give a row of the table."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Folder(Path(temporary, "sweep"))
        arguments = [*SWEEPS[name].split(), f"sweep.seed={seed}", f"sweep.dir={folder}"]
        arguments.append("pruner.grace=1")
        script = ["--", sys.executable, "forecast_tasks.py"]
        arguments += script if name == "boosting" else [f"task=forecast_tasks.{name}"]
        command, began = [sys.executable, "-m", "sweep"], time.monotonic()
        plan = subprocess.check_output(
            [*command, "plan", "--probe", *arguments], cwd=HERE, text=True
        )
        print(plan, file=sys.stderr)
        probed = time.monotonic()
        subprocess.run([*command, *arguments], cwd=HERE, check=True, stdout=sys.stderr)
        took, left = time.monotonic() - probed, folder.size("")[1]
    cells = [name, f"{probed - began:.0f} s"]
    for label, read, real, unit in ("time", duration(), took, 1), ("disk", size, left, 2**20):
        low, high = map(read, re.search(f"{label}: (.+) to (.+)", plan).groups())
        # How far the real figure is from the range's geometric middle.
        cells += [f"{low / unit:.3g} to {high / unit:.3g}", f"{real / unit:.3g}"]
        cells.append(
            f"{real / (low * high) ** 0.5 - 1:+.0%}{'' if low <= real <= high else ', out'}"
        )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help=", ".join(SWEEPS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.sweeps) - set(SWEEPS):
        parser.error(f"there is no sweep {min(unknown)}: choose from {', '.join(SWEEPS)}")
    print("| Sweep | Probe | Forecast, s | Real | Off | Forecast, MiB | Real | Off |")
    print("|---" * 8 + "|")
    for name in args.sweeps or SWEEPS:
        print(compare(name, args.seed), flush=True)


if __name__ == "__main__":
    main()
