import itertools
import sys
from textwrap import dedent

import pytest

import sweep
from support.project import Project

_names = itertools.count()


def contents(folder, *but):
    files = (path for path in folder.rglob("*") if path.relative_to(folder).parts[0] not in but)
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in files
    }


class Launch(Project):
    """A launch folder with nothing of the tests' in it, and room beside it."""

    def __init__(self, place):
        self.root, self.dir, self.outside = place / "work/app", place / "sweep", place / "elsewhere"
        self.root.mkdir(parents=True)
        self.outside.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text if type(text) is bytes else dedent(text).encode())

    def sweep(self, *arguments, status=0):
        ours = f"sweep.dir={self.dir}", "searcher=grid", "sweep.concurrency=1"
        return self.here(*ours, *arguments, status=status)

    def task(self, code, *arguments, status=0):
        """Sweep `fit`, in a module of a new name: the driver is this process, and imports it."""
        self.module = f"app_{next(_names)}"
        self.write({f"{self.module}.py": code})
        self.before = self.contents()
        return self.sweep(f"task={self.module}.fit", *arguments, status=status)

    def script(self, code, *arguments, words=(), status=0):
        """Sweep a shell or Python script, which prints `loss N`."""
        shell = code.lstrip().startswith("#!")
        name = "run.sh" if shell else "train.py"
        self.write({name: code})
        self.before = self.contents()
        command = "bash" if shell else sys.executable, name, *words
        return self.sweep(r"sweep.pattern=loss (\S+)", *arguments, "--", *command, status=status)

    def contents(self):
        return contents(self.root.parent)

    def files(self, number):
        found = contents(self.dir / f"trials/{number:04d}/files")
        return {name: data for name, data in found.items() if data is not None}

    @property
    def scores(self):
        return {next(iter(t.params.values())): t.score for t in sweep.load(self.dir).trials}


@pytest.fixture
def launch(tmp_path, without_ray):
    return Launch(tmp_path)
