"""What a program does alone, it does in a trial: starting processes, ending, hydra-zen."""

import json
import textwrap

import pytest

import sweep
from support.configs import python
from support.project import WITHOUT_RAY

pytestmark = pytest.mark.slow

GRID = ["-m", "hydra/sweeper=sweep", "hydra.sweeper.searcher=grid", "hydra.sweep.dir=out"]
ENDINGS = """
import concurrent.futures, multiprocessing, os, pathlib, signal, sys, threading
import hydra, sweep
from sweep.processes import program

class Preempted(SystemExit): ...

def after_the_task(action):
    # A pool refuses work once its program has begun to exit.
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        while True:
            pool.submit(int).result()
    except RuntimeError:
        action()

def report():
    sweep.report({"loss": 1})

@hydra.main(version_base="1.3", config_path=None)
def main(cfg):
    if cfg.end in ("returned", "exit_code"):
        return 3 if cfg.end == "returned" else 1
    sweep.report({"loss": 2})
    if cfg.end == "thread":
        return threading.Thread(target=after_the_task, args=[report]).start()
    report()
    if cfg.end == "idle_thread":
        program.PATIENCE = 0.1
        threading.Thread(target=threading.Event().wait).start()
    elif cfg.end == "pools":
        global kept
        kept = concurrent.futures.ProcessPoolExecutor(1), multiprocessing.Manager()
        kept[0].submit(int)
        program.PATIENCE = 1000
    elif cfg.end.startswith("signal"):
        leave = os._exit if cfg.end == "signal_hard" else sys.exit
        signal.signal(signal.SIGTERM, lambda *_: leave(0))
        signal.raise_signal(signal.SIGTERM)
    elif cfg.end == "subclass":
        raise Preempted
    else:
        {"zero": lambda: sys.exit(0), "bare": exit, "hard": lambda: os._exit(0),
         "one": lambda: sys.exit(1), "error": lambda: 1 / 0}[cfg.end]()

if __name__ == "__main__":
"""
GOOD = ["returned", "zero", "bare", "hard", "thread", "idle_thread", "pools"]
BAD = ["exit_code", "one", "error", "subclass", "signal", "signal_hard"]


def swept(folder, script, *arguments):
    (folder / "train.py").write_text(script)
    done = python(WITHOUT_RAY, "train.py", *arguments, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return sweep.load(folder / "out").trials, done.stdout


def endings(folder, last_lines, ends):
    script = ENDINGS + textwrap.indent(textwrap.dedent(last_lines), "    ")
    settings = ["hydra.sweeper.metric=loss", "hydra.sweeper.pruner=none"]
    trials, _ = swept(folder, script, *GRID, *settings, f"+end={','.join(ends)}")
    return {trial.params["end"]: trial for trial in trials}


def test_a_task_that_ends_well_is_scored_by_its_reports(tmp_path):
    trials = endings(tmp_path, "sys.exit(main())", GOOD + BAD)
    assert {end: (trials[end].status, trials[end].score) for end in GOOD} == {
        end: ("completed", 3 if end == "returned" else 1) for end in GOOD
    }
    bad = dict.fromkeys(BAD, "bad_exit") | {"exit_code": "no_score"}
    assert {
        end: t.reason for end, t in trials.items() if t.reason not in (None, "early_exit")
    } == bad


@pytest.mark.parametrize(
    "last_lines",
    [
        """
        for _ in range(2):
            try:
                raise SystemExit(main())
            except SystemExit:
                raise
            except:
                pass
        """,
        """
        try:
            main()
        except Exception:
            sys.exit(3)
        finally:
            os._exit(0)
        """,
    ],
    ids=["retry", "finally"],
)
@pytest.mark.cluster
def test_handlers_round_main_hide_neither_a_result_nor_an_error(tmp_path, last_lines):
    trials = endings(tmp_path, last_lines, ["returned", "error"])
    assert (trials["returned"].status, trials["returned"].score) == ("completed", 3)
    assert trials["error"].cause.startswith("ZeroDivisionError")


CHILDREN = """
import multiprocessing, sys, typing

class Square(typing.NamedTuple):
    value: int

def square(x):
    return Square(x * x)

def fit(cfg):
    if cfg.method != "default":
        multiprocessing.set_start_method(cfg.method)
    assert multiprocessing.get_start_method() == cfg.method.replace("default", "fork")
    with multiprocessing.Pool(1) as pool:
        return pool.apply_async(square, [3]).get(120).value

if __name__ == "__main__":
    import hydra, sweep
"""


@pytest.mark.parametrize(
    ("last_line", "arguments"),
    [
        ("hydra.main(None, None, '1.3')(fit)()", [*GRID, "+method=default,spawn"]),
        ("sweep.run(fit, {'method': 'default,spawn'}, dir='out', searcher='grid')", []),
    ],
    ids=["script", "sweep.run"],
)
def test_children_start_as_the_task_asks_and_know_its_script(tmp_path, last_line, arguments):
    trials, _ = swept(tmp_path, f"{CHILDREN}    {last_line}\n", *arguments)
    assert [(trial.cause, trial.score) for trial in trials] == [(None, 9), (None, 9)]


LOADER = """
import os, sys, hydra, sweep, torch

class Methods(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return float(__name__ == "__mp_main__")

@hydra.main(version_base="1.3", config_path=None)
def main(cfg):
    [spawned] = torch.utils.data.DataLoader(Methods(), num_workers=1)
    sweep.report({"spawned": spawned.item()})
    (os._exit if cfg.hard else sys.exit)(0)

if __name__ == "__main__":
    torch.multiprocessing.set_start_method("spawn")
    main()
"""


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_a_torch_trainers_worker_spawns_a_loader_and_exits(tmp_path):
    (tmp_path / "train.py").write_text(LOADER)
    settings = "mode=torch_trainer", "metric=spawned", "direction=min"
    lines = [f"hydra.sweeper.{line}" for line in settings]
    done = python("train.py", *GRID, *lines, "+hard=false,true", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    trials = sweep.load(tmp_path / "out").trials
    assert [(trial.status, trial.score) for trial in trials] == [("completed", 1)] * 2


CALLBACK = """
import hydra.experimental.callback
class Tell(hydra.experimental.callback.Callback):
    def on_job_end(self, config, job_return, **_):
        print("ended", config.x, job_return.status.name)
"""
PRUNED = """
import hydra, sweep
@hydra.main(version_base="1.3", config_path=None)
def main(cfg):
    for step in (1, 2, 3):
        sweep.report({"loss": cfg.x / step})
main()
"""


def test_job_callbacks_see_a_pruned_trial_end(tmp_path):
    (tmp_path / "hooks.py").write_text(CALLBACK)
    lines = ["+hydra.callbacks.tell._target_=hooks.Tell", "hydra.sweeper.metric=loss"]
    lines += ["hydra.sweeper.pruner.grace=1", "hydra.sweeper.n_jobs=1"]
    trials, output = swept(tmp_path, PRUNED, *GRID, *lines, "+x=1,2")
    assert [trial.status for trial in trials] == ["completed", "pruned"]
    assert "ended 2 COMPLETED" in output


ZEN = """
import fractions, json
from hydra_zen import builds, launch, make_config, store, zen

def task(x, part):
    return float((x - 2) ** 2 + part)

store(builds(fractions.Fraction, 1, 2), group="part", name="half")
store(builds(fractions.Fraction, 1, 4), group="part", name="quarter")
store.add_to_hydra_store()
config = make_config(x=0, part=None, hydra_defaults=["_self_", {"part": "half"}])
lines = ["hydra/sweeper=sweep", "hydra.sweeper.searcher=grid", "hydra.sweep.dir=out"]
(jobs,) = launch(config, zen(task), [*lines, "x=1", "part=half,quarter"], multirun=True,
                 version_base="1.3")
print(json.dumps([job.return_value for job in jobs]))
"""


def test_hydra_zens_launch(tmp_path):
    _, output = swept(tmp_path, ZEN)
    assert json.loads(output.splitlines()[-1]) == [1.5, 1.25]
    assert (
        "fractions.Fraction" in python("-m", "sweep", "best", "out", "--yaml", cwd=tmp_path).stdout
    )
