"""Compares schedulers for real: `+experiment=wav2vec` on spoken digits, for the same time each.

python benchmarks/digits.py MANIFEST [--seconds 60] [--seeds 3]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

RIVALS = {
    "adaptive": ["pruner=adaptive"],
    "hebo with ASHA": ["searcher=hebo"],
    "random with ASHA": ["searcher=random"],
}


def run(manifest: Path, overrides: list[str], seconds: float, seed: int) -> tuple[float, int, int]:
    """Give the lowest validation loss, the number of trials, and how many were paused."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "sweep")
        command = [sys.executable, "-m", "sweep", "+experiment=wav2vec", *overrides]
        command += [f"data.manifest={manifest}", "data.target=digit", "data.kind=classification"]
        command += ["sweep.metric=val/loss", "sweep.baseline=false", "sweep.trials=10000"]
        command += [f"sweep.max_time={seconds}", f"sweep.seed={seed}", f"sweep.dir={folder}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        status = json.loads(subprocess.check_output([*command[:3], "status", folder, "--json"]))
    paused = sum(any(each["paused"] for each in trial["attempts"]) for trial in status["trials"])
    return status["best"]["score"], len(status["trials"]), paused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="a CSV with path, digit and split")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("--seeds must be at least 2, for a standard error")
    results: dict[str, list[tuple[float, int, int]]] = {name: [] for name in RIVALS}
    for seed in range(args.seeds):
        for name, overrides in RIVALS.items():
            results[name].append(run(args.manifest.resolve(), overrides, args.seconds, seed))
    print("| Scheduler | Trials | Paused | Lowest validation loss |\n|---|---|---|---|")
    for name, runs in results.items():
        losses, trials, paused = zip(*runs, strict=True)
        loss = f"{fmean(losses):.4f} ± {stdev(losses) / len(losses) ** 0.5:.4f}"
        print(f"| {name} | {fmean(trials):.0f} | {fmean(paused):.0f} | {loss} |")


if __name__ == "__main__":
    main()
