import dataclasses
import json
import pickle
import runpy
import shutil
from pathlib import Path

import pytest

from support.configs import python
from sweep.config import files, tree
from sweep.config.changes import check_continuation
from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.config.job import Job
from sweep.config.settings import Settings
from sweep.config.settings.keys import ROOTS, SETTINGS, defaults
from sweep.errors import UsageError


def settings(*overrides, **config):
    return with_overrides(job_from_dict(config), list(overrides)).settings


def refusal(*overrides, **config):
    with pytest.raises(UsageError) as caught:
        settings(*overrides, **config)
    return str(caught.value)


ROOT = Path(__file__).parents[2]


def test_a_config_without_settings_has_the_schemas_defaults():
    found = job_from_dict({}).read_settings([])
    found = dataclasses.replace(found, sweep=dataclasses.replace(found.sweep, dir=""))
    assert found == Settings()
    assert (found.cluster.wait, found.launch.slurm.time, found.task) == (1800, 14400, "")


def test_the_released_keys_and_defaults_hold_and_no_top_level_key_is_added():
    record = json.loads((ROOT / "tests/formats/format-1/journal.jsonl").read_text().split("\n")[1])
    released = files.undump(record["job"]["own"])
    assert set(released) == set(ROOTS)
    changed = {k for k, value in tree.leaves(released) if tree.lookup(defaults(), k) != value}
    chosen = "task searcher.name pruner.factor sweep.dir sweep.trials sweep.concurrency"
    upgraded = {"pruner.name", "pruner.grace", "sweep.direction"}  # CHANGELOG.md has their steps
    assert changed - upgraded == {*chosen.split(), "sweep.first_points"}  # by that sweep


def test_the_manuals_tables_are_those_of_the_schema():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert page.read_text() == text, "run: python docs/generate.py"


NEW_KEY = """
import sweep.api
from sweep.cli.help import help_text
from sweep.config.compose import build, optuna_keys, shell

layer = optuna_keys.as_layer({"hope": "3m"}, [])
for job in (
    shell.compose_job(["sweep.hope=1m"]),
    sweep.api._job("a.b", None, None, (), {"hope": "2m"}),
    build.job_from_dict(layer),
    build.job_from_dict({}),
):
    print(job.settings.sweep.hope)
print(help_text(["help", "settings"]))
"""


def test_a_new_key_is_one_edit(tmp_path):
    package = shutil.copytree(
        ROOT / "src/sweep", tmp_path / "sweep", ignore=shutil.ignore_patterns("experiments")
    )
    schema, start = package / "config/settings/schema.py", "class SweepSettings:\n"
    added = '    hope: float = setting("1h", v.duration(), "How long to hope.")\n'
    schema.write_text(schema.read_text().replace(start, start + added))
    done = python("-c", NEW_KEY, cwd=tmp_path)
    assert done.stdout.split()[:4] == ["60.0", "120.0", "180.0", "3600.0"], done.stderr
    assert "sweep.hope=1h\n    How long to hope." in done.stdout


@pytest.mark.parametrize("group", ["mode", "isolation", "pruner"])
def test_each_name_that_a_group_takes_has_its_file(group):
    reader = (SETTINGS.get(group) or SETTINGS[f"{group}.name"]).read
    assert set(files.options(group)) == set(reader.names)


def test_the_packaged_base_files_may_be_named_in_a_defaults_list(user):
    user.write("conf/main.yaml", "defaults: [base, launch: default, _self_]\nsweep: {trials: 4}\n")
    found = user.job("--config-name main").settings
    assert (found.sweep.trials, found.sweep.keep_best, found.launch.name) == (4, 3, "sweep")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("sweep.max_time=90", 90),
        ("sweep.max_time=90s", 90),
        ("sweep.max_time=1.5h", 5400),
        ("sweep.max_time=1h30m", 5400),
        ("sweep.max_time=15 min", 900),
        ("sweep.max_time=2:00:00", 7200),
        ("sweep.max_time=null", None),
        ("resources.memory=8GB", 8 * 10**9),
        ("resources.memory=1.5GiB", 3 * 2**29),
        ("resources.gpus=0.25", 0.25),
        ("sweep.trials=1e2", 100),
        ("+sweep.trials=5", 5),
        ("sweep.direction=maximize", "max"),
        ("sweep.metric=val/größe", "val/größe"),
        ("resources.labels.ray.io/zone=1", {"ray.io/zone": "1"}),
    ],
)
def test_values(line, value):
    section, name = line.lstrip("+").split("=")[0].split(".")[:2]
    assert getattr(getattr(settings(line), section), name) == value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sweep.trials=true", "sweep.trials is true, but must be a whole number"),
        ("sweep.trials=0", "at least 1"),
        ("sweep.trials=2.5", "whole number"),
        ("resources.gpus=nan", "resources.gpus is NaN"),
        ("sweep.max_time=inf", "duration"),
        ("sweep.max_time=2weeks", "90s, 15m, 2h"),
        ("sweep.max_time=-5s", "duration"),
        ("resources.memory=8", "with its unit"),
        ("resources.memory=8XB", "8GB"),
        ("pruner.factor=1", "above 1"),
        ("mode=torch_traner", "Did you mean torch_trainer?"),
        ("searcher=hbeo", "Did you mean hebo?"),
        ("sweep.trails=3", "Did you mean sweep.trials?"),
        ("+sweep.trails=3", "Did you mean sweep.trials?"),
        ("sweep.workers=2", "Did you mean resources.workers?"),
        ("launch.slurm.tme=1h", "Did you mean launch.slurm.time?"),
        ("launch.slrum.time=1h", "Did you mean launch.slurm?"),
        ("launch.name=A_b", "lower-case letters"),
        ("sweep=3", "must hold keys"),
        ("sweep.seed=1,2", "cannot be swept"),
        ("sweep.trials", "KEY=VALUE"),
        ("sweep.trials=${nowhere}", "cannot be resolved"),
    ],
)
def test_bad_values(line, words):
    assert words in refusal(line)


def test_all_faults_come_in_one_report():
    message = refusal(mode="x", sweep={"trials": -1, "sede": 1}, space={"a": "interval(2, 1)"})
    assert message.startswith("The configuration has 4 faults:")
    assert all(word in message for word in ("mode", "sweep.trials", "sweep.seed", "Swap them"))


def test_options_of_a_plain_choice_in_any_order():
    for lines in (["pruner.grace=2", "pruner=asha"], ["pruner=asha", "pruner.grace=2"]):
        pruner = settings(*lines, pruner="none").pruner
        assert (pruner.name, pruner.grace) == ("asha", 2)


def test_searcher_options_stay_only_with_searchers_that_have_them():
    written = {"searcher": {"name": "auto", "warmup": 4}}
    assert settings("searcher=gp", **written).searcher.options == {"warmup": 4}
    assert settings("searcher=random", **written).searcher.options == {}
    mine = {"searcher": {"_target_": "my.Searcher", "depth": 2}}
    assert dataclasses.astuple(settings(**mine).searcher) == ("my.Searcher", {"depth": 2})
    assert dataclasses.astuple(settings("searcher=tpe", **mine).searcher) == ("tpe", {})


def test_tracker_is_swapped_with_its_options():
    tracker = settings("tracker.uri=x", "tracker=mlflow").tracker
    assert (tracker["name"], tracker["uri"], tracker["experiment"]) == ("mlflow", "x", None)


def test_tilde_restores_a_default():
    assert settings("~sweep.max_time", sweep={"max_time": 5}).sweep.max_time is None


def test_no_metric_means_no_pruning():
    assert settings("sweep.metric=null").pruner.name == "none"


def test_a_setting_may_follow_the_users_keys_unless_they_are_swept():
    config = {"epochs": 7, "pruner": {"max_steps": "${epochs}"}}
    assert settings(**config).pruner.max_steps == 7
    assert "epochs is swept" in refusal(**config, space={"epochs": "1,2"})


def test_misspelt_top_level_key_is_refused_only_if_its_contents_are_ours():
    assert "Did you mean resources?" in refusal(resource={"workers": 2})
    assert "Did you mean isolation?" in refusal(isolaton="node")
    assert settings(launcher={"name": "x"}).launch.name == "sweep"
    assert settings(resource={"url": "x"}, model="resnet", clusters=8).mode == "single"


def test_default_folder_is_new_fixed_and_not_made(tmp_path):
    first, second = (job_from_dict({}, tmp_path) for _ in range(2))
    assert first.dir != second.dir
    assert Path(first.dir).parent == tmp_path / "sweeps"
    assert with_overrides(first, ["sweep.trials=2"]).settings.sweep.dir == first.dir
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["007", "résumé", "a b", "a=b"])
def test_folder_names_stay_as_typed(name):
    assert Path(settings(f"sweep.dir={name}").sweep.dir) == Path.cwd() / name


def test_job_survives_json_and_pickle_with_no_secret_in_it(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    config = {"weights": {0: float("inf")}, "key": "${oc.env:TOKEN}", "text": "1e-4"}
    job = job_from_dict({**config, "tracker": {"uri": "${key}"}, "space": {"text": [None, "a"]}})
    assert job.settings.tracker["uri"] == "hunter2"
    text = json.dumps(job.to_dict(), allow_nan=False)
    assert "hunter2" not in text
    assert Job.from_dict(json.loads(text)) == job == pickle.loads(pickle.dumps(job))
    assert job.environment_names == ["TOKEN"]


@pytest.mark.parametrize(
    ("config", "hint"),
    [
        ({"trainer": {"max_epochs": 9}}, 9),
        ({"trainer": {"max_epochs": "${n}"}, "n": 5}, 5),
        ({"trainer": {"max_epochs": "${n}"}, "n": 5, "space": {"n": "1,2"}}, None),
        ({"trainer": {"max_epochs": -1}}, None),
        ({"epochs": "${a}", "a": "${b}", "b": "${a}"}, None),
        ({"epochs": 3, "space": {"epochs": "1,2"}}, None),
    ],
)
def test_last_step_hint(config, hint):
    assert job_from_dict(config).last_step_hint == hint


def test_continuation_allows_budget_and_placement_and_shows_the_rest():
    config = {"task": "a.b", "lr": 1, "size": 2, "space": {"lr": "interval(0, 1)"}}
    job = job_from_dict(config)
    same = job_from_dict(config | {"lr": 5, "space": {"lr": {"low": 0, "high": 1}}})
    check_continuation(job, with_overrides(same, ["sweep.trials=80", "mode=torch_trainer"]))
    with pytest.raises(UsageError) as caught:
        check_continuation(job, with_overrides(job, ["size=3", "sweep.direction=max", "lr=1,2"]))
    diff = [line.strip() for line in str(caught.value).splitlines() if line.startswith("  ")]
    assert diff == [
        '- sweep.direction: "auto"',
        '+ sweep.direction: "max"',
        "- size: 2",
        "+ size: 3",
        "- space.lr: 0 to 1",
        "+ space.lr: 1, 2",
    ]
