"""Runs `python -m sweep` for real, on the tasks of `support.tasks`."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import psutil
import yaml

from support.tasks import wait_for
from sweep.cli.main import main

TESTS = Path(__file__).parents[1]
WITHOUT_RAY = str(TESTS / "support/without_ray.py")


class Project:
    """A launch folder with one experiment, whose sweep goes to `out`."""

    def __init__(self, root, **config):
        self.root, self.dir, self.log = root, root / "out", root / "side.jsonl"
        experiment = {
            "task": "support.tasks.curve",
            "searcher": "random",
            "pruner": "none",
            "space": {"x": "interval(0, 1)"},
            "x": 0.5,
            "double": "${x}${x}",
            "steps": 3,
            "together": 0,
            "acts": {},
            "side_log": str(self.log),
        } | config
        experiment["sweep"] = {"dir": str(self.dir), **experiment.get("sweep", {})}
        self.file = root / "conf/experiment/it.yaml"
        self.file.parent.mkdir(parents=True)
        self.file.write_text("# @package _global_\n" + yaml.safe_dump(experiment))
        (root / "support").symlink_to(TESTS / "support")
        self.log.touch()

    def arguments(self, *overrides):
        return ["--config-dir", "conf", "+experiment=it", *overrides]

    def run(self, *overrides, **options):
        return self.command(*self.arguments(*overrides), **options)

    def command(self, *arguments, status=0, **options):
        with self.started(*arguments, **options) as process:
            return finish(process, status)

    def here(self, *arguments, status=0):
        """Run a command in this process. One that sweeps needs the `without_ray` fixture."""
        with chdir(self.root), redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            ended = main(list(map(str, arguments)))
        assert ended == status, output.getvalue()
        return output.getvalue()

    def run_here(self, *overrides, status=0):
        return self.here(*self.arguments(*overrides), status=status)

    @contextmanager
    def started(self, *arguments, cwd=None, env=None, ray=True, host=None):
        python = [*(host.enter(self.root) if host else []), sys.executable]
        with subprocess.Popen(
            [*python, *([] if ray else [WITHOUT_RAY]), "-m", "sweep", *map(str, arguments)],
            cwd=cwd or self.root,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def status(self):
        output = self.here("status", self.dir, "--json")
        return json.loads(output[output.index("{") :])

    def statuses(self):
        return [trial["status"] for trial in self.status()["trials"]]

    def side(self, event, **wanted):
        lines = map(json.loads, self.log.read_text().splitlines())
        return [line for line in lines if line.items() >= ({"event": event} | wanted).items()]

    def wait_for(self, process, event, count=1):
        wait_for(lambda: len(self.side(event)) >= count or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        return self.side(event)[count - 1]

    def spans(self):
        """(node, first moment, last moment) of each rank's run, as the rank saw it."""
        ends = {line["pid"]: line["time"] for line in self.side("end")}
        return [(line["node"], line["time"], ends[line["pid"]]) for line in self.side("start")]


def finish(process, status=0):
    try:
        output = process.communicate(timeout=400)[0]
    except subprocess.TimeoutExpired as late:
        stacks, printed = writers_stacks(process.stdout), (late.output or b"").decode()
        raise AssertionError(f"It hangs, status {process.poll()}.\n{printed}\n{stacks}") from None
    assert process.returncode == status, output
    return output


def writers_stacks(pipe):
    """Say where the processes that keep a pipe open are stuck. They may be orphans."""
    name, pids = os.readlink(f"/proc/self/fd/{pipe.fileno()}"), []
    for pid in psutil.pids():
        with suppress(OSError):
            pids += [pid] * (name in map(os.readlink, Path(f"/proc/{pid}/fd").iterdir()))
    spy = [Path(sys.executable).with_name("py-spy"), "dump", "--nonblocking", "--pid"]
    dumps = (subprocess.run([*spy, str(pid)], capture_output=True) for pid in pids)
    return "\n".join(dump.stdout.decode() for dump in dumps)


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, seen
        seen += line
    return seen


def python_path(folder):
    """PYTHONPATH with one more folder. What it holds already may choose the code under test."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
