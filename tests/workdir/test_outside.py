"""Files outside the working copies: each trial gets its own, or the sweep stops before harm."""

import shlex

import pytest

import sweep

pytestmark = pytest.mark.slow
RESUMES = """
    import os, sys
    folder, x = sys.argv[2], float(sys.argv[3][4:])
    os.makedirs(folder, exist_ok=True)
    saved = [int(name[5:]) for name in os.listdir(folder) if name.startswith("ckpt-")]
    loss = float(open(f"{folder}/ckpt-{max(saved)}").read()) / 100 if saved else x
    open(f"{folder}/ckpt-{len(saved)}", "w").write(str(loss))
    print("loss", loss)
"""


@pytest.mark.parametrize("option", ["--output_dir", "--where"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_named_folder_becomes_each_trials_own(launch, option, inside):
    folder = (launch.root if inside else launch.outside) / "res"
    output = launch.script(RESUMES, "+x=1,2,3", words=[option, str(folder)])
    assert launch.scores == {1: 1, 2: 2, 3: 3} and launch.contents() == launch.before
    assert output.count("is retried") == (option == "--where")
    assert folder.exists() == (option == "--where" and not inside)
    for trial in sweep.load(launch.dir).trials:
        assert list(launch.files(trial.number).values()) == [b"%d.0" % trial.params["x"]]


@pytest.mark.parametrize("path", ["res", "{}/res"])
def test_last_weeks_output_is_neither_resumed_from_nor_lost(launch, path):
    launch.write({"res/ckpt-0": "5"})
    launch.script(RESUMES, "+x=1,2", words=["--output_dir", path.format(launch.root)])
    assert launch.scores == {1: 1, 2: 2} and launch.contents() == launch.before


def test_a_marker_may_be_left_for_other_trials(launch):
    code = """
        import pathlib
        def fit(cfg):
            first = not pathlib.Path(cfg.marker).exists()
            pathlib.Path(cfg.marker).touch()
            return 0.5 + first
    """
    launch.task(code, "+x=1,2", f"+marker={launch.root}/began")
    assert sorted(launch.scores.values()) == [0.5, 1.5]


def test_a_config_value_is_redirected_with_the_inputs_beside_it(launch):
    (launch.outside / "start").write_text("10")
    (launch.outside / "model").write_text("mine")
    code = """
        def fit(cfg):
            open(cfg.model, "w").write(str(cfg.x + float(open(f"{cfg.root}/start").read())))
            return float(open(cfg.model).read())
    """
    launch.task(code, "+x=1,2", f"+root={launch.outside}", "+model=${root}/model")
    assert launch.scores == {1: 11, 2: 12} and (launch.outside / "model").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "mine", "said"),
    [
        ("echo $1 > {}", True, "overwrite {}, which is not its own"),
        ("rm -f {}", True, "remove {}, which is not its own"),
        ("echo $1 > {}", False, "overwrite {}, which trial 0 wrote"),
        ("echo $1 > {0}.new; mv {0}.new {0}", False, "overwrite {}, which trial 0 wrote"),
    ],
)
def test_an_unnamed_file_stops_the_sweep_before_it_is_lost(launch, line, mine, said):
    file = launch.outside / "model"
    if mine:
        file.write_text("--x=1\n")
    script = f"#!/bin/bash\n{line.format(file)}\n{line.format(file)}\necho loss ${{1#*=}}"
    output = launch.script(script, "+x=1,2", "sweep.first_points=[{x:1}]", status=2)
    assert said.format(file) in output and file.read_text() == "--x=1\n"
    assert launch.scores.get(2) is None
    fix = shlex.split(output.partition("or its folder:")[2].splitlines()[0])
    launch.here("resume", launch.dir, *fix)
    assert launch.scores == {1: 1, 2: 2}


def test_so_does_reading_another_trials_even_if_the_error_is_caught(launch):
    code = f"""
        import sweep
        def fit(cfg):
            try:
                loss = float(open("{launch.outside}/latest").read()) / 2
            except OSError:
                loss = cfg.x
                sweep.report({{"val/loss": loss}})
                open("{launch.outside}/latest", "w").write(str(loss))
    """
    output = launch.task(code, "+x=1,2", "sweep.first_points=[{x:1}]", status=2)
    assert f"Trial 1 was about to read {launch.outside}/latest, which trial 0 wrote" in output
    assert launch.scores == {1: 1, 2: None}


def test_caches_locks_logs_databases_and_own_names_are_no_harm(launch):
    code = f"""
        import filelock, os, pathlib, sqlite3, tempfile

        def fit(cfg):
            os.chdir("{launch.outside}")
            for name in ("cache/x", "data/set", "train.log", "a.pyc", f"run-{{cfg.x}}/model") * 2:
                pathlib.Path(name).parent.mkdir(exist_ok=True)
                pathlib.Path(name).write_text("1")
            with filelock.FileLock("rows.arrow.lock"):
                pathlib.Path("rows.arrow").write_text(str(cfg.x))
            with filelock.FileLock("guard.lock"):
                pathlib.Path("scratch").write_text(str(cfg.x))
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "a").write_text("1")
            with open(cfg.results, "a") as file, sqlite3.connect("runs.db") as database:
                print(cfg.x, file=file)
                database.execute(f"create table t{{cfg.x}} (x)")
            open("done", "w").close()
            return len(open(cfg.results).readlines()) / 10
    """
    output = launch.task(code, "+x=1,2", f"+results={launch.outside}/results.csv")
    assert sorted(launch.scores.values()) == [0.1, 0.2]
    assert "retried" not in output and "Warning" not in output
