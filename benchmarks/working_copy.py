"""The time that a working copy adds to a trial's start, beside `cp -r` of the same code.

python benchmarks/working_copy.py [--files 2000] [--data 100000]
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from sweep.config.compose.build import job_from_dict
from sweep.record.folder import Folder
from sweep.workdir.copy import WorkingCopy
from sweep.workdir.scan import freeze
from sweep.workdir.snapshot import Code


def fill(folder: Path, files: int, in_each: int, suffix: str, size: int) -> None:
    for number in range(files):
        (part := folder / f"part{number // in_each}").mkdir(parents=True, exist_ok=True)
        (part / f"file{number}{suffix}").write_text("#" * size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--data", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        launch, folder = Path(scratch, "project"), Folder(Path(scratch, "sweep"))
        fill(launch / "src", args.files, 10, ".py", 5000)
        fill(launch / "images", args.data, 100, ".txt", 10)  # under a name that is not shared
        (launch / "train.py").write_text("def fit(cfg): ...")
        subprocess.run(["sync"], check=True)
        job = job_from_dict({"task": "train.fit", "space": {"x": [1]}, "x": 1}, launch)
        began = time.perf_counter()
        name = freeze(job).store(folder)
        print(f"Once for the sweep: {time.perf_counter() - began:.2f} s")
        times = []
        for trial in range(9):
            marks = [time.perf_counter()]
            copy = WorkingCopy(Path(folder.uri(str(trial))))
            copy.make(Code.load(folder, name), str(launch), [])
            marks.append(time.perf_counter())
            copy.collect()
            marks.append(time.perf_counter())
            subprocess.run(["cp", "-r", launch / "src", folder.uri(f"cp{trial}")], check=True)
            marks.append(time.perf_counter())
            times.append([after - before for before, after in itertools.pairwise(marks)])
        start, end, peer = map(median, zip(*times, strict=True))
        print(f"A trial's start: {start:.3f} s, {start / peer:.2f} times `cp -r` ({peer:.3f} s)")
        print(f"Its end: {end:.3f} s")


if __name__ == "__main__":
    main()
