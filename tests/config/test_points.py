"""A point's config against Hydra's own multirun, and the spaces that cannot be applied."""

import enum
import os
import random
from dataclasses import dataclass, field, replace

import pytest
import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.config.point import job_part, trial_config, trial_overrides
from sweep.config.task import import_task
from sweep.errors import UsageError


class Act(enum.Enum):
    relu = 0
    tanh = 1


@dataclass
class Opt:
    lr: float = 1.0
    steps: int = 1
    boost: float | None = 6.0


@dataclass(frozen=True)
class Fixed:
    size: int = 1


@dataclass
class Schema:
    opt: Opt = field(default_factory=Opt)
    fixed: Fixed = field(default_factory=Fixed)
    act: Act = Act.relu
    flag: bool = False
    name: str = "a"
    sizes: list[int] = field(default_factory=lambda: [1, 2])
    weights: dict[str, float] = field(default_factory=lambda: {"a": 1.0})
    deep: dict = field(default_factory=lambda: {"a": {"b": 1, "c": 2}, "d": None})
    twin: float = "${opt.lr}"
    needed: int = "???"
    net: dict = "???"


def configure(program, structured, params=None):
    ConfigStore.instance().store("schema", Schema)
    plain = OmegaConf.to_container(OmegaConf.structured(Schema), enum_to_str=True)
    defaults = [*["schema"] * structured, "_self_", {"net": "small"}]
    main = {"defaults": defaults, "hydra": {"sweeper": {"params": params or {}}}}
    program.write(
        "conf/main.yaml", yaml.dump(main | ({} if structured else plain), sort_keys=False)
    )
    program.write("conf/net/small.yaml", "width: 1\nhead: {size: 1, bias: true}\n")
    program.write("conf/net/big.yaml", "width: 9\nhead: {size: 9, norm: layer}\nextra: 1\n")


VALUES = {
    "opt": ["{lr:0.1,steps:4}", "{lr:3}", "{boost:null}", "{}"],
    "opt.lr": ["1e-3", "2", "${opt.steps}"],
    "opt.boost": ["null", "0.5", "7"],
    "act": ["relu", "tanh"],
    "flag": ["true", "false"],
    "name": ["'1'", "'a, b'", "3", "x/y", "''"],
    "sizes": ["[3]", "[4,5,6]", "[7,8]"],
    "sizes.0": ["10", "11"],
    "weights": ["{a:2}", "{a:0.5}"],
    "+weights": ["{b:2}", "{loss/aux:3,a:4}"],
    "deep": ["{a:{b:5}}", "{a:{c:[1]},d:{e:1}}", "{d:3}"],
    "++deep.a": ["{z:1}", "{b:0}"],
    "needed": ["1", "2"],
    "net": ["small", "big"],
    "net.head": ["{size:2}", "{size:3}"],
    "++net.extra": ["5", "x"],
    "+fresh": ["{0:1,1:2}", "1.0", "[a]"],
}


def described(config):
    """The values with their types, and the dataclass that checks them."""
    values = OmegaConf.to_container(config, resolve=True)
    return yaml.dump(values), OmegaConf.get_type(config.opt).__name__


@pytest.mark.parametrize("seed", range(int(os.environ.get("SWEEP_TEST_SEEDS", 3))))
def test_each_point_is_composed_as_by_hydras_own_sweeper(program, seed):
    chance = random.Random(seed)
    keys = chance.sample([key for key in VALUES if key != ("weights", "+weights")[seed % 2]], 7)
    texts = {key: ",".join(chance.sample(VALUES[key], 2)) for key in keys[:2]}
    texts |= {key: chance.choice(VALUES[key]) for key in keys[2:]}
    params = {keys[0]: texts.pop(keys[0])} if chance.random() < 0.4 else {}
    lines = [f"{key}={text}" for key, text in chance.sample(list(texts.items()), len(texts))]
    configure(program, structured=seed % 3 > 0, params=params)
    seen = []
    program.run(lambda cfg: seen.append(described(cfg)), *lines)
    try:
        job = program.job(*lines)
    except UsageError as error:
        if "would have no effect" in str(error):
            assert len(set(seen)) < len(seen)
            return
        assert "is overwritten by" in str(error)
        job = program.job(*lines, checked=False)
    plain = [line for line in lines if line.split("=")[0] not in keys[:2]]
    points = list(job.space.points())
    ours = [described(job_part(trial_config(job, point))) for point in points]
    assert set(ours) == set(seen)
    lines = [*plain, *trial_overrides(job, points[-1])]
    pasted = replace(job, snapshot=replace(job.snapshot, overrides=lines, order=[]))
    again = described(job_part(trial_config(pasted, {})))
    assert again == ours[-1]


def test_the_override_line_repeats_what_comes_over_a_swept_value(program):
    configure(program, structured=False)
    later = ["net=big", "++opt.lr=5", "opt.boost=2"]
    job = program.job("net.width=1,2", "opt={lr:1,steps:1},{lr:2,steps:2}", *later)
    lines = trial_overrides(job, {"opt": {"lr": 2, "steps": 2}, "net.width": 2})
    assert lines == ["net.width=2", "opt={lr:2,steps:2}", "++opt.lr=5"]


def test_a_mapping_is_replaced_if_it_is_deleted_first(program):
    configure(program, structured=False)
    job = program.job("~opt", "+opt={a:1},{b:2}")
    assert [trial_config(job, point).opt for point in job.space.points()] == [{"a": 1}, {"b": 2}]


def test_values_that_a_structured_config_rejects_are_named_together(program):
    configure(program, structured=True)
    message = program.refusal(
        "opt.steps=tag(log,interval(1,9))",
        "opt.lr=0.1,fast",
        "act=relu,gelu",
        "flag=interval(0,1)",
        "sizes=[1],[a]",
        "fixed.size=1,2",
        "+opt.more=1,2",
        "weights={a:1},{b:1}",
        "net=small,big",
        "net.head={bias:false},{size:2}",
        "needed=range(1,200,0.5)",
    )
    for words in (
        "'opt.steps=tag(log,int(interval(1,9)))'",
        "opt.lr cannot be fast",
        "act cannot be gelu",
        "[relu, tanh]",
        "flag cannot be 0.0",
        "sizes cannot be [a]",
        "frozen=True",
        "sweep it as +weights",
        "net.head cannot be {bias:false} with net=big",
        "needed cannot be 1.0",
    ):
        assert words in message
    assert "opt.more" not in message


def test_a_dimension_is_tried_only_with_the_options_that_it_goes_with(program):
    when = {"choices": [{"bias": False}, {"size": 2}], "when": {"net": "small"}}
    configure(program, structured=True, params={"net": "big,small", "net.head": when})
    assert program.job().space.size == 3


def test_dimensions_in_the_options_of_a_swept_group_are_refused(program):
    configure(program, structured=False)
    option = "# @package _global_\nhydra: {sweeper: {params: {opt.lr: '1,2'}}}\n"
    program.write("conf/net/own.yaml", option)
    assert list(program.job("net=own").spec) == ["opt.lr"]
    assert "net=own changes the sweep's own settings" in program.refusal("net=small,own")


PARTS = {"opt": [{"lr": 2}, {"loss/aux": 3}]}


def job_with(space, *overrides, **config):
    config = {"task": "mine.fit", "opt": {"lr": 1, "loss/aux": 1}, "x": 0, **config}
    return with_overrides(job_from_dict(config | {"space": space}), list(overrides))


@pytest.mark.parametrize(
    ("space", "overrides", "words"),
    [
        ({"opt.loss/aux": "2,3"}, [], "opt.loss/aux cannot be 2: .*sweep its parent"),
        ({"+y": [{"größe": 1}]}, [], "y cannot be .*grammar cannot spell"),
        ({"opt": [{"lr": 2}, {"lrr": 3}]}, [], r"opt cannot be \{lrr:3\}.*\+opt"),
        ({"x": [0.0, "interval(0.1, 0.4)"]}, [], "a choice of x holds interval"),
        ({"opt": {"choices": [{"lr": "tag(log, range(1, 4))"}]}}, [], "a choice of opt holds tag"),
        ({"opt": [{"lr": 2}, {"lr": 3}]}, ["opt.lr=5"], "opt would have no effect.*opt.lr=5"),
        ({"opt.lr": "1,2"}, ["opt=null"], "opt.lr would have no effect.*opt=null"),
        ({"opt.lr": "1,2", "opt": [{"lr": 3}]}, [], "opt.lr would .* by the dimension opt"),
        (PARTS, ["opt.lr=5"], r"opt.lr, which opt sweeps, is overwritten .* write \+\+opt.lr=5"),
        (PARTS | {"opt.lr": "4,5"}, [], "overwritten by the dimension opt.lr.*`when:`"),
        ({"opt.lr": "4,5"} | PARTS, [], "overwritten by the dimension opt.*give opt.lr last"),
        ({"x": [0, {"low": 0, "high": 1}]}, [], r"as a mapping.*choice\(\{low:0,high:1\}, "),
        ({"+y": {"grid_search": [1, 2]}}, [], r"grid_search is no field.*\{choices: \[1,2\]\}"),
        ({"+y": {"min": 0.1, "max": 1}}, [], "min is no field of a domain"),
    ],
)
def test_a_space_that_cannot_be_searched_as_written_is_refused(user, space, overrides, words):
    job = job_with(space, *overrides)
    with pytest.raises(UsageError, match=words):
        import_task(job)


@pytest.mark.parametrize(
    ("space", "overrides", "words"),
    [
        ({"opt.lr": "1,2"}, ["opt={lr:5}"], "opt.lr is not swept, as opt={lr:5}"),
        ({}, ["x=1,2", "x=3,4"], "x=1,2 is not searched"),
        ({"opt.lr": "1,2", "opt": {"lr": "3,4"}}, [], "opt.lr is in the space twice"),
    ],
)
def test_a_part_that_may_be_ignored_gets_a_notice(user, capsys, space, overrides, words):
    import_task(job_with(space, *overrides))
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("space", "overrides", "key", "values"),
    [
        (PARTS, ["++opt.lr=5"], "opt.lr", [5, 5]),
        (
            PARTS | {"opt.lr": {"choices": [4, 5], "when": {"opt": [{"loss/aux": 3}]}}},
            [],
            "opt.lr",
            [2, 4, 5],
        ),
        ({"x": "choice(0, {low:0,high:1})"}, [], "x", [0, {"low": 0, "high": 1}]),
        ({"+y": {"values": {"choices": [1, 2]}}}, [], "y.values", [1, 2]),
        ({}, ["+y.min=1,2"], "y.min", [1, 2]),
    ],
)
def test_each_refusal_has_a_way_to_say_that_it_is_meant(user, space, overrides, key, values):
    job = job_with(space, *overrides)
    import_task(job)
    configs = [trial_config(job, point) for point in job.space.points()]
    assert [OmegaConf.select(config, key) for config in configs] == values


def test_a_sound_space_gets_no_notice(user, capsys):
    space = {"opt.lr": "3,4", "x": "choice('range(3)', b)"}
    space["opt"] = [{"loss/aux": 2}, {"loss/aux": 3}]
    space["noise"] = [{"low": 0, "high": 1}, {"low": 0, "high": 2}]
    import_task(job_with(space, noise={"low": 0, "high": 0}))
    assert capsys.readouterr().err == ""


def test_params_of_hydras_sweeper_are_not_passed_over_in_silence(user):
    user.experiment("hydra: {sweeper: {params: {epochs: '1,2', model.layers: '1,2'}}}\n")
    with pytest.raises(UsageError, match="To sweep epochs, move it under `space`.* epochs=..."):
        import_task(user.job())
    import_task(user.job("epochs=2"))
