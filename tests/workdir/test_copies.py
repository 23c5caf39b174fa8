"""Trials run in their own copies of the launch folder, in real processes."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import sweep
from support.configs import python
from support.project import WITHOUT_RAY
from sweep.workdir import scan

pytestmark = pytest.mark.slow
LARGE = b"last week " * 2**18


def test_a_shell_script_overwrites_only_its_own_files(launch, monkeypatch):
    monkeypatch.setattr(scan, "MOST_DATA", 5)
    launch.write({"small.txt": "mine", "model.bin": LARGE, "more.bin": LARGE, "old.pt": "1"})
    launch.write({f"images/a/{n}.txt": "1" for n in range(9)})
    script = """#!/bin/bash
        set -e; x=${1#*=}
        test $(stat -Lc %s model.bin) = 2621440; test $(ls images/a | wc -l) = 9
        echo $x > small.txt; echo $x > model.bin; echo $x >> more.bin; rm old.pt images/a/0.txt
        echo $x > images/a/1.txt; mkdir -p runs/$x; echo $x > runs/$x/w; ln -s $PWD/runs/$x latest
        echo loss $(cat model.bin)
    """
    launch.script(script, "+x=1,2", "sweep.keep_best=all", "sweep.concurrency=2")
    assert launch.contents() == launch.before and launch.scores == {1: 1, 2: 2}
    number = sweep.load(launch.dir).best.number
    written = dict.fromkeys(["small.txt", "model.bin", "images/a/1.txt", "runs/1/w"], b"1\n")
    assert launch.files(number) == written | {"more.bin": LARGE + b"1\n"}
    place = launch.here("best", launch.dir, "--checkpoint").strip()
    assert place == f"{launch.dir}/trials/{number:04d}/files"
    assert os.readlink(f"{place}/latest") == "runs/1"
    assert not list(launch.dir.rglob("work"))


WRITERS = """
import ctypes, numpy, os, pathlib, shutil, torch, safetensors.torch

def fit(cfg):
    if cfg.way == "c":
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fclose(ctypes.c_void_p(libc.fopen(b"c", b"w")))
    torch.save(1, "torch")
    safetensors.torch.save_file({"w": torch.ones(1)}, "safe")
    numpy.memmap("mapped")[0] = 1
    assert numpy.memmap("read")[0] == ord("l")
    pathlib.Path("../app/text").write_text("1")
    shutil.rmtree(".hidden")
    os.makedirs("data/new")
    return 0.5
"""


@pytest.mark.parametrize("way", ["c", "python"])
def test_a_large_file_is_detached_before_it_is_written(launch, way):
    """Python's own calls are guarded also where the kernel cannot help."""
    names = {"c", "torch", "safe", "mapped", "read", "text"}
    launch.write(dict.fromkeys(names, LARGE) | {".hidden/a/b": "1", "app.py": WRITERS})
    blind = "from sweep.workdir import syscalls; syscalls._ARCH = 0\n"
    (launch.outside / "sitecustomize.py").write_text(blind * (way == "python"))
    before, path = launch.contents(), [str(launch.outside), os.environ.get("PYTHONPATH", "")]
    arguments = "task=app.fit", f"+way=choice({way})", f"sweep.dir={launch.dir}"
    launch.command(*arguments, ray=False, env={"PYTHONPATH": os.pathsep.join(filter(None, path))})
    assert launch.contents() == before | {"app/data": None, "app/data/new": None}
    assert set(launch.files(0)) == names - {"read"} - ({"c"} if way == "python" else set())


def test_it_finds_what_the_script_alone_would(launch):
    launch.write({".gitignore": "notes.txt", "notes.txt": "1", "new.txt": "2", "../corpus/a": "3"})
    launch.write(
        {"sub/near.py": "import pathlib\nROOT = pathlib.Path(__file__).resolve().parents[1]"}
    )
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q", ".."], ["commit", "-qm.", "--allow-empty"]):
        subprocess.run([*git, *words], cwd=launch.root, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=launch.root, text=True)
    code = f"""
        import atexit, os, pathlib, subprocess
        from sub.near import ROOT

        def fit(cfg):
            assert subprocess.getoutput("git rev-parse HEAD") == "{commit.strip()}"
            subprocess.check_call(["git", "describe", "--always", "--dirty"])
            os.makedirs("../results")
            atexit.register(pathlib.Path("late.txt").write_text, "1")
            for file in (ROOT / "model.txt", "../results/model.txt"):
                open(file, "x").write(str(cfg.x))
            return cfg.x + sum(int(open(n).read()) for n in ("notes.txt", "new.txt", "../corpus/a"))
    """
    launch.task(code, "+x=0.25,0.5")
    assert launch.scores == {0.25: 6.25, 0.5: 6.5} and launch.contents() == launch.before
    assert set(launch.files(0)) == {
        "model.txt",
        "late.txt",
        f"_outside{launch.root.parent}/results/model.txt",
    }


@pytest.mark.parametrize("folder", ["data", "../data"])
def test_a_download_happens_once(launch, folder):
    script = f"""#!/bin/bash
        test -d {folder} || {{ mkdir {folder}; echo ${{1#*=}} > {folder}/set; }}
        echo loss $(cat {folder}/set)
    """
    launch.script(script, "+x=1,2", "sweep.first_points=[{x:2}]")
    assert launch.scores == {1: 2, 2: 2} and (launch.root / folder / "set").read_text() == "2\n"


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "lib":
            return importlib.util.spec_from_file_location(name, "{}/lib/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("place", ["src", "../../elsewhere/project"])
@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_is_frozen_too(launch, place, install):
    """The first trial edits the original, as a user might while the sweep runs."""
    source, site = (launch.root / place).resolve(), launch.outside / "site"
    script = f"""
        import lib, sys
        print("loss", lib.FACTOR * float(sys.argv[1][4:]))
        open("{source}/lib/__init__.py", "a").write("FACTOR = 0\\\\n")
    """
    launch.write({f"{place}/lib/__init__.py": "FACTOR = 2\n", "scripts/train.py": script})
    site.mkdir()
    (site / "__editable__finder.py").write_text(FINDER.format(source))
    line = f"import sys; sys.path.append('{source}')" if install == "path" else ""
    (site / "sitecustomize.py").write_text(line or "import __editable__finder")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    arguments = (
        "+x=1,2",
        r"sweep.pattern=loss (\S+)",
        "sweep.concurrency=1",
        "sweep.dir=../../sweep",
    )
    command = "--", sys.executable, "scripts/train.py"
    launch.command(*arguments, *command, ray=False, env={"PYTHONPATH": path})
    assert launch.scores == {1: 2, 2: 4}


def test_a_replay_runs_the_code_that_the_trial_ran_and_the_results_say_which(launch):
    launch.write({"model.bin": LARGE})
    code = "def fit(cfg):\n    open('model.bin', 'w').write('1')\n    return cfg.x / {}"
    launch.task(code.format(4), "+x=1,2,3", "sweep.trials=2", "sweep.first_points=[{x:1}]")
    launch.write({f"{launch.module}.py": code.format(2)})
    assert "version 1: 0 to 1; version 2: 2." in launch.here("resume", launch.dir, "sweep.trials=3")
    assert [trial["code"] for trial in launch.status()["trials"]] == [1, 1, 2]
    launch.write({f"{launch.module}.py": code.format(8)})
    moved, before = launch.dir.rename(launch.outside / "moved"), launch.contents()
    assert "Score: 0.125 " in launch.command("replay", moved, 0, "--current-code")
    assert launch.contents() == before
    (launch.root / f"{launch.module}.py").unlink()
    assert "Score: 0.25 " in launch.command("replay", moved, 0)
    assert (moved / "replays/0000-2/files/model.bin").read_text() == "1"


def test_the_probe_and_hydras_chdir_leave_the_launch_folder_alone(launch):
    launch.write({"model.txt": "mine", "run.sh": "echo 1 > model.txt; echo loss $(cat in.txt)"})
    launch.write({"in.txt": "0.5"})
    before, rest = launch.contents(), (r"sweep.pattern=loss (\S+)", "--", "sh", "run.sh")
    assert "Forecast" in launch.here("plan", "--probe", "+x=1,2", *rest)
    assert launch.contents() == before
    launch.sweep("+x=1,2", "hydra.job.chdir=true", *rest)
    assert launch.contents() == before and launch.scores == {1: 0.5, 2: 0.5}


PROGRAMS = {
    "hydra": """
        import hydra, pathlib

        @hydra.main(version_base=None)
        def main(cfg):
            pathlib.Path(hydra.utils.to_absolute_path("model.txt")).write_text(str(cfg.x))
            return cfg.x / 10
        main()
    """,
    "run": """
        import pathlib, sweep, sys
        MODEL = pathlib.Path(__file__).parent / "model.txt"

        def fit(cfg):
            MODEL.write_text(str(cfg.x))
            return cfg.x / 10
        sweep.run(fit, {"x": [1, 2]}, dir=sys.argv[-1].partition("=")[2])
    """,
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_so_do_hydra_scripts_and_sweep_run(launch, kind):
    launch.write({"app.py": PROGRAMS[kind]})
    before, words = launch.contents(), ["-m", "hydra/sweeper=sweep", "+x=1,2"]
    done = python(WITHOUT_RAY, "app.py", *words, f"hydra.sweep.dir={launch.dir}", cwd=launch.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert launch.contents() == before
    assert launch.files(sweep.load(launch.dir).best.number) == {"model.txt": b"1"}


def test_under_launch_all_trials_share_the_folder(launch):
    launch.script(
        "#!/bin/bash\necho >> n; echo loss $(wc -l < n)", "+x=1,2", "sweep.workdir=launch"
    )
    assert sorted(launch.scores.values()) == [1, 2] and (launch.root / "n").exists()


STORES = """
    import datasets, mlflow

    def fit(cfg):
        rows = datasets.load_dataset("text", data_files="corpus.txt", cache_dir=cfg.cache)
        mlflow.log_text(str(cfg.x), "x.txt")
        return rows["train"].num_rows * cfg.x / 10
"""


@pytest.mark.cluster
def test_shared_stores_know_nothing_of_the_copies(launch):
    import mlflow

    launch.write({"corpus.txt": LARGE})
    offline = "import os; os.environ['HF_HUB_OFFLINE'] = '1'\n"
    arguments = "+x=1,2", f"+cache={launch.outside}", "sweep.concurrency=2"
    launch.task(offline + dedent(STORES), *arguments)
    assert launch.scores == {1: 0.1, 2: 0.2}
    assert len(list(launch.outside.rglob("*.arrow"))) == 1
    runs = mlflow.MlflowClient(f"sqlite:///{launch.root}/mlflow.db").search_runs(["0"])
    assert sorted(Path(run.info.artifact_uri, "x.txt").read_text() for run in runs) == ["1", "2"]
