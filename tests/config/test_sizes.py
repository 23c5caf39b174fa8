"""Resources that interpolate swept keys."""

import pytest
from omegaconf import OmegaConf

from sweep.config.compose.build import with_overrides
from sweep.config.compose.shell import compose_job
from sweep.config.job import Job
from sweep.config.sizes import Sizes
from sweep.launch.request import need
from sweep.placement.describe import describe_plan
from sweep.placement.model import Node, Shape
from sweep.placement.planner import plan_sizes

LAYERS = "'resources.gpus=${model.layers}'"


def gpus(job):
    return {values: size.gpus for values, size in Sizes(job).examples.items()}


def planned(job, gpus):
    return plan_sizes([Node("n", "n", 16, gpus)], job.settings, Sizes(job).examples)


def test_a_swept_key_gives_each_point_its_size_and_the_settings_the_largest(user):
    job = user.job(f"{LAYERS} resources.memory=2GiB")
    assert gpus(job) == {"model.layers=1": 1, "model.layers=2": 2, "model.layers=3": 3}
    size = Sizes(job).of({"model.layers": 2, "model.lr": 0.01})
    assert (size.gpus, size.memory) == (2, 2**31)
    assert Job.from_dict(job.to_dict()).settings.resources.gpus == 3
    assert with_overrides(job, ["resources.gpus=1"]).following == ()
    assert with_overrides(job, ["model.layers=1,8"]).settings.resources.gpus == 8


def test_a_swept_group_and_the_keys_that_its_options_read_are_followed(user):
    user.write("conf/optimizer/adam.yaml", "gpus: 1\n")
    user.write("conf/optimizer/sgd.yaml", "gpus: ${model.head}\n")
    job = user.job("optimizer=adam,sgd model.latent=2,4 'resources.gpus=${optimizer.gpus}'")
    assert sorted(gpus(job).values()) == [1, 2, 4]
    assert Sizes(job).of({"optimizer": "sgd", "model.latent": 2, "model.layers": 1}).gpus == 2


@pytest.mark.parametrize("cpus", ["${resources.gpus}", "${.gpus}"])
def test_one_resource_may_follow_another(user, cpus):
    sizes = Sizes(user.job(f"{LAYERS} 'resources.cpus={cpus}'"))
    assert [size.cpus for size in sizes.examples.values()] == [1, 2, 3]


def test_a_commands_size_follows_its_point(user):
    job = compose_job(["+n=1,2", "resources.gpus=${n}", "searcher=grid", "--", "echo", "${n}"])
    assert gpus(job) == {"n=1": 1, "n=2": 2}


def test_a_hydra_programs_sizes_outlast_its_resolvers(program):
    program.write("conf/main.yaml", "width: 1\n")
    OmegaConf.register_new_resolver("twice", lambda number: 2 * number)
    try:
        line = "++hydra.sweeper.resources.gpus='${twice:${width}}'"
        job = program.job("width=1,2", line, checked=False)
    finally:
        OmegaConf.clear_resolver("twice")
    job = with_overrides(job, ["sweep.trials=5"])
    assert (Sizes(job).of({"width": 1}).gpus, job.settings.resources.gpus) == (2, 4)


def test_a_table_of_sizes_is_followed(user):
    user.experiment("size: s\nneeds: {s: {memory: 1GiB}, l: {memory: 8GiB}}\n")
    sizes = Sizes(user.job("size=s,l 'resources.memory=${needs.${size}.memory}'"))
    assert [size.memory for size in sizes.examples.values()] == [2**30, 2**33]


@pytest.mark.parametrize("value", ["${model.head}", "${oc.decode:${oc.env:SIZE_OF_TRIALS,4}}"])
@pytest.mark.parametrize("group", ["", "optimizer=adam,sgd"])
def test_keys_that_are_not_swept_leave_one_size(user, value, group):
    job = user.job(f"""{group} "resources.gpus='{value}'" """)
    assert (job.settings.resources.gpus, Sizes(job).vary) == (4, False)


def test_a_range_is_planned_by_its_ends_and_each_point_is_resolved(user):
    sizes = Sizes(user.job("'model.latent=range(1,21)' 'resources.cpus=${model.latent}'"))
    assert {1, 20} < {size.cpus for size in sizes.examples.values()}
    assert sizes.of({"model.latent": 7}).cpus == 7


def test_a_value_that_is_no_resource_is_refused_with_its_point(user):
    text = user.refusal("model.latent=1,big 'resources.workers=${model.latent}'")
    assert text.startswith('With model.latent=big: resources.workers is "big", but must be')


def test_other_settings_still_follow_nothing(user):
    assert "is swept" in user.refusal("'sweep.retries=${model.layers}'")


def test_the_plan_shows_each_size_with_cpus_in_proportion(user):
    made = planned(user.job(LAYERS), gpus=4)
    assert [each.shape for each in made.sizes.values()] == [Shape(1, 4 * n, n) for n in (1, 2, 3)]
    assert "Up to 4 trials at once" in describe_plan(made)
    assert "model.layers=3: 3 GPUs and 12 CPUs, 1 at once" in describe_plan(made)


def test_the_plan_refuses_a_point_that_fits_nowhere_unless_it_is_forbidden(user):
    text = planned(user.job(LAYERS), gpus=2).message
    assert text.startswith("A point with model.layers=3 fits nowhere. A trial needs 3 GPUs")
    job = user.job(f"""{LAYERS} 'sweep.constraints=["model.layers < 3"]'""")
    assert planned(job, gpus=2).concurrency == 2


def test_a_cluster_is_sized_for_the_largest_and_pins_nothing_that_varies(user):
    settings = user.job(LAYERS).settings
    wanted = need(settings, has_gpus=True)
    assert (wanted.shape.gpus, wanted.overrides(settings)) == (3, [])
