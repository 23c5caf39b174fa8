import pytest

from support.configs import EXPERIMENT
from sweep.config.changes import check_continuation
from sweep.config.compose.build import with_overrides
from sweep.config.compose.shell import compose_job
from sweep.errors import UsageError

OPTIMIZERS = """\
  optimizer: choice(adam, sgd)
  optimizer.momentum: {domain: "interval(0, 1)", when: {optimizer: sgd}}
"""


def test_shell_beats_plain_values_and_groups(user):
    text = EXPERIMENT.replace("adam\n", "adam\n  - override /mode: torch_trainer\n")
    user.write(
        "conf/experiment/mine.yaml", text + "searcher: tpe\nsweep.trials: 5\nisolation: node"
    )
    found = user.job("searcher=grid pruner.grace=2 isolation=gpu").settings
    assert (found.mode, found.isolation, found.searcher.name) == ("torch_trainer", "gpu", "grid")
    assert (found.pruner.name, found.pruner.grace, found.sweep.trials) == ("asha", 2, 5)


def test_users_own_primary_config_and_groups(user):
    user.write("conf/config.yaml", "defaults: [base, _self_]\npruner: {grace: 4}\n")
    user.write("conf/base.yaml", "theirs: 1\n")
    user.write("conf/searcher/mine.yaml", "_target_: mine.Searcher\ndepth: 2\n")
    user.write("conf/cluster/lab.yaml", "address: auto\n")
    assert "theirs" not in user.job().config
    job = user.job("--config-name config searcher=mine +cluster=lab")
    found = job.settings
    assert (job.config["theirs"], found.pruner.grace, found.cluster.address) == (1, 4, "auto")
    assert (found.searcher.name, found.searcher.options) == ("mine.Searcher", {"depth": 2})


def test_users_own_key_named_experiment(user):
    user.write("plain/config.yaml", "experiment: first\n")
    job = compose_job(["-cd", "plain", "-cn", "config", "experiment=second"])
    assert job.config == {"experiment": "second"}


def test_shell_adds_replaces_pins_and_removes_dimensions(user):
    job = user.job("model.layers=4,5 '+x=interval(0,1)' model.lr=0.5 space.epochs=[1,null]")
    assert job.spec == {"model.layers": "4,5", "x": "interval(0,1)", "epochs": [1, None]}
    assert (job.config["model"]["lr"], job.added) == (0.5, ["x"])
    job = user.job("~space.model.lr ~model.layers")
    assert (job.spec, job.config["model"]) == (
        {},
        {"latent": 4, "head": "${model.latent}", "lr": 1e-3},
    )


def test_bounds_may_be_interpolated(user):
    user.experiment("  model.latent: range(1, ${epochs})\n")
    assert user.job("epochs=4").space.dimensions["model.latent"].values == (1, 2, 3)


def test_pinning_a_parent_settles_conditions_and_first_points(user):
    user.experiment(OPTIMIZERS + "sweep: {first_points: [{optimizer: sgd, model: {lr: 0.01}}]}")
    job = user.job()
    adam, sgd = with_overrides(job, ["optimizer=adam"]), with_overrides(job, ["optimizer=sgd"])
    assert set(adam.spec) == {"model.lr", "model.layers"}
    assert (sgd.space.conditions, sgd.config["optimizer"]["name"]) == ({}, "sgd")
    assert "optimizer.momentum" in sgd.spec
    assert sgd.settings.sweep.first_points == [{"model": {"lr": 0.01}}]


def test_glob_over_a_group(user):
    assert user.job("'optimizer=glob(*)'").space.dimensions["optimizer"].values == ("adam", "sgd")


def test_an_edited_option_of_a_swept_group_is_another_sweep(user):
    stored = user.job("optimizer=adam,sgd")
    user.write("conf/optimizer/sgd.yaml", "name: sgd\nmomentum: 0.9\n")
    with pytest.raises(UsageError, match=r"\+ optimizer/sgd.yaml momentum: 0.9"):
        check_continuation(stored, user.job("optimizer=adam,sgd"))


def test_faults_in_keys_are_named_together(user):
    user.experiment("  sweep.seed: 1,2\n")
    message = user.refusal("model.layer=2 model.latnt=1,2 trials=3 sweep.trials=x ~space.model.lrr")
    for words in (
        "model.layer is not in the config. Did you mean model.layers?",
        "space: model.latnt is not in the config. Did you mean model.latent?",
        "Did you mean sweep.trials?",
        'sweep.trials is "x"',
        "sweep.seed is a setting of the sweep",
        "model.lrr is not swept. Did you mean model.lr?",
    ):
        assert words in message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("optimizer=adam,sdg", "has no sdg. Did you mean sgd?"),
        ("optimizer=sdg", "There is no optimizer/sdg.yaml. Did you mean sgd?"),
        ("optimizer=adam,sgd optimizer.momentum=0,1", "not in the config with optimizer=adam"),
        ("--config-nme x", "Did you mean --config-name?"),
        ("--config-dir nowhere", "not a folder"),
        ("--config-name nothing", "--config-dir"),
        ("model.lr=größe", "quote it for Hydra"),
    ],
)
def test_bad_arguments(user, line, words):
    assert words in user.refusal(line)


def test_swept_group_may_not_change_settings(user):
    user.write("conf/optimizer/long.yaml", "# @package _global_\nsweep: {trials: 99}\n")
    assert "optimizer=long changes the sweep's own settings" in user.refusal("optimizer=adam,long")


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + EXPERIMENT.replace("\n", "\r\n").encode(),
        f"---\n# Mine.\n{EXPERIMENT}".encode("utf-16"),
        EXPERIMENT.removeprefix("# @package _global_\n").encode(),
    ],
    ids=["bom-crlf", "utf-16", "no-header"],
)
def test_yaml_as_people_save_it(user, saved):
    user.write("conf/experiment/mine.yaml", saved)
    job = user.job()
    assert (job.settings.task, job.config["model"]["lr"]) == ("mine.fit", 0.001)
    assert list(job.spec) == ["model.lr", "model.layers"]


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"task: a.b\nspace:\n\tx: 1,2\n", "line 3, is not valid YAML"),
        (b"task: a.b\nx:\xc2\xa01\n", "no-break spaces"),
        (b"task: a.b\ntask: a.c\n", "Write each key once"),
        (b"task: a.b\n# caf\xe9\n", "line 2, is not UTF-8"),
        (b"task: a.b\nx: 1\nspace: {x: interval(1, 2)}\n", "put the expression in quotes"),
        (b"task: a.b\nx: 1\nspace: {x: choice(1, 2, 3)}\n", "put the expression in quotes"),
        (b"task: a.b\nspace:\n- x: 1,2\n", "must map keys to domains"),
    ],
)
def test_yaml_that_cannot_work_names_the_cause(user, saved, words):
    user.write("conf/experiment/mine.yaml", saved)
    message = user.refusal()
    assert words in message
    assert "faults" not in message


def test_yml_suffix_is_named(user):
    user.write("conf/experiment/other.yml", EXPERIMENT)
    with pytest.raises(UsageError, match=r"rename .*other\.yml to other\.yaml"):
        compose_job(["--config-dir=conf", "+experiment=other"])
