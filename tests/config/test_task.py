import shutil

import pytest
from omegaconf import OmegaConf

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.config.job import Job
from sweep.config.overrides import read_line, spell
from sweep.config.point import trial_overrides
from sweep.config.task import call_task, import_task, run_hook
from sweep.driver.provenance import driver_started
from sweep.errors import UsageError
from sweep.record.migration import Migration


def test_trial_is_built_from_the_stored_copy_and_resolved_late(user):
    user.experiment("out: ${hydra:runtime.output_dir}/${hydra:runtime.choices.optimizer}\n")
    job = Job.from_dict(user.job("optimizer=adam,sgd model.latent=8,16").to_dict())
    shutil.rmtree("conf")
    params = {"optimizer": "sgd", "model.latent": 16}
    cfg = call_task(job, params, number=3, output_dir=user.path / "out")
    assert cfg.model.head == 16
    assert cfg.optimizer == {"name": "sgd", "momentum": 0.5}
    assert (cfg.sweep.dir, cfg.pruner.name) == (job.dir, "asha")
    assert OmegaConf.load("out/config.yaml").out == f"{user.path}/out/sgd"
    assert [path.name for path in (user.path / "out").iterdir()] == ["config.yaml"]


def test_interpolated_defaults_are_stored_for_every_combination(user):
    user.write("conf/all.yaml", "defaults: [a: x, b: x, pair: '${a}${b}', _self_]\ntask: mine.fit")
    for name in ("a/x", "a/y", "b/x", "b/y", "pair/xx", "pair/xy", "pair/yx", "pair/yy"):
        user.write(f"conf/{name}.yaml", f"name: {name}")
    job = user.job("--config-name all a=x,y b=x,y")
    shutil.rmtree("conf")
    cfg = call_task(job, {"a": "y", "b": "y"}, number=0, output_dir=user.path)
    assert cfg.pair.name == "pair/yy"


def test_saved_config_keeps_environment_values_unresolved(user, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    secrets = {"key": "${oc.env:TOKEN}", "url": "x/${key}", "all": ["${oc.select:url}", "${n}"]}
    job = job_from_dict({"task": "mine.fit", "n": 1, "literal": "\\${n}", **secrets})
    assert call_task(job, {}, number=0, output_dir=user.path).url == "x/hunter2"
    assert "hunter2" not in (user.path / "config.yaml").read_text()
    saved = OmegaConf.load("config.yaml")
    assert OmegaConf.to_container(saved)["all"] == ["${oc.select:url}", 1]
    assert (saved.url, saved.literal) == ("x/hunter2", "${n}")


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        1,
        1.0,
        1e-8,
        "1",
        "null",
        "a b,c",
        "it's",
        "C:\\",
        "\\'",
        "é\n",
        "",
        [1, "2"],
        {"a b": {}},
    ],
)
def test_spelling_keeps_a_value(value):
    assert repr(read_line(f"x={spell(value)}").value) == repr(value)


@pytest.mark.parametrize(("rules", "merged"), [(1, {"y": 2}), (2, {"x": 1, "y": 2})])
def test_a_swept_mapping_is_merged_but_in_an_old_sweep(user, rules, merged):
    params = {"a": {"y": 2}, "b": [1], "c": {"z": 1}, "d": 3}
    config = {"task": "mine.fit", "a": {"x": 1, "y": 1}, "b": {"x": 1}, "c": [0], "d": {"x": 1}}
    job = job_from_dict({**config, "space": {key: [value] for key, value in params.items()}})
    started = driver_started(job)
    del started.job["defaults"]
    started.job["rules"] = rules
    job = Job.from_dict(Migration().apply([started])[0].job)
    import_task(job)
    cfg = call_task(job, params, number=0, output_dir=user.path)
    assert {key: cfg[key] for key in params} == params | {"a": merged}


def test_overrides_pin_the_same_point_on_the_shell(user):
    user.experiment("  +extra: choice(a, b)\n")
    params = {"model.lr": 1e-4, "model.layers": 3, "extra": "b"}
    lines = trial_overrides(user.job(), params)
    assert lines == ["model.lr=0.0001", "model.layers=3", "+extra=b"]
    pinned = user.job(" ".join(lines))
    assert (pinned.spec, pinned.config["extra"], pinned.config["model"]["layers"]) == ({}, "b", 3)


def test_a_pin_beats_the_trials_own_value(user):
    job = with_overrides(job_from_dict({"task": "mine.fit", "space": {"x": "1,2"}}), ["x=7"])
    assert call_task(job, {"x": 1}, number=0, output_dir=user.path).x == 7


def test_exceptions_pass_through_and_other_ranks_write_nothing(user):
    user.write("mine.py", "def fit(cfg):\n    raise KeyError('mine')\n")
    with pytest.raises(KeyError, match="mine"):
        call_task(job_from_dict({"task": "mine.fit"}), {}, number=0, output_dir=user.path, rank=1)
    assert not (user.path / "config.yaml").exists()


def test_hook_gets_config_and_space(user):
    user.write(
        "mine.py", "def check(cfg, space):\n    raise OSError(cfg.x, list(space.dimensions))"
    )
    job = job_from_dict({"x": 4, "space": {"x": "1,2"}, "sweep": {"check": "mine.check"}})
    run_hook(job, "prepare")
    with pytest.raises(OSError) as caught:
        run_hook(job, "check")
    assert caught.value.args == (4, ["x"])


@pytest.mark.parametrize(
    ("task", "source", "words"),
    [
        (None, "", "No task is set"),
        ("mine.fitt", "def fit(cfg): ...", "Did you mean mine.fit?"),
        ("minee.fit", "", "Did you mean mine.fit?"),
        ("mine.py", "", "dotted path of a function"),
        ("mine.fit", "fit = 3", "not a function"),
        ("mine.fit", "def fit(): ...", "cannot be called as fit(cfg)"),
        ("mine.fit", "import not_installed", "mine.py, line 1: import not_installed"),
        ("mine.fit", "def fit(:", "SyntaxError"),
        ("mine.fit", "raise SystemExit(2)", "__main__"),
    ],
)
def test_bad_tasks(user, task, source, words):
    user.write("mine.py", source)
    with pytest.raises(UsageError) as caught:
        import_task(job_from_dict({"task": task}))
    assert words in str(caught.value)


def test_dangling_interpolation_is_refused_before_any_trial(user):
    job = job_from_dict(
        {"task": "mine.fit", "latent": 1, "head": "${latnet}", "b": "${x}", "space": {"+x": "1,2"}}
    )
    with pytest.raises(UsageError, match=r"^head is \$\{latnet\}.* Did you mean latent\?$"):
        import_task(job)
