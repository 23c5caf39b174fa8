"""Checks the engine's invariants under random schedules of faults.

python -m benchmarks.simulation --schedules 10000
python -m benchmarks.simulation --replay SEED
python -m benchmarks.simulation --digest --schedules 600
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.simulation.schedule import Schedule, digest, play_all


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation")
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first schedule's seed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print all that happens in one")
    parser.add_argument("--calm", action="store_true", help="replay it without its faults")
    parser.add_argument(
        "--digest",
        action="store_true",
        help="print a hash of each seed's decisions, without faults and with them",
    )
    args = parser.parse_args()
    in_memory = "/dev/shm" if os.path.isdir("/dev/shm") else None  # every append is synced
    with tempfile.TemporaryDirectory(prefix="sweep-simulation-", dir=in_memory) as temporary:
        folder, began = Path(temporary, "sweep"), time.process_time()
        if args.replay is not None:
            Schedule(args.replay, folder, verbose=True, calm=args.calm).play()
            return 0
        seeds = range(args.first, args.first + args.schedules)
        if args.digest:
            for seed in seeds:
                print(digest(seed, folder))
            return 0
        counts, violations = play_all(seeds, folder)
    for name, number in sorted(counts.items()):
        print(f"{number:>9,}  {name}")
    for seed, violation in violations.items():
        print(f"seed {seed}: {violation}")
    seconds = time.process_time() - began
    print(f"{args.schedules:,} schedules, {len(violations)} violations, {seconds:.0f} CPU seconds")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
