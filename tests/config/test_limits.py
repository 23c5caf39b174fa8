import pytest

from sweep.config import files, limits
from sweep.config.limits import check_interpolations
from sweep.errors import UsageError


def multiplied(first, line, levels=9):
    """Lines of which each names the one before it ten times."""
    return f"{first}\n" + "".join(line(n, n - 1) + "\n" for n in range(1, levels))


def nested(depth, inner="1"):
    return "{a: " * depth + inner + "}" * depth


ALIASES = multiplied("a0: &a0 [x]", lambda n, m: f"a{n}: &a{n} [{f'*a{m}, ' * 10}]")
MERGES = multiplied("a0: &a0 {x: 1}", lambda n, m: f"a{n}: &a{n} {{<<: [{f'*a{m}, ' * 10}]}}")
TOO_MANY = "passes the limit of 200,000 keys and values"
BEYOND = {
    "aliases": (ALIASES, f"line 6, {TOO_MANY} once its aliases"),
    "merge keys": (MERGES, f"line 6, {TOO_MANY} once its aliases"),
    "inside a string": (files.dump(ALIASES), TOO_MANY),
    "a long text, often": (f"a: &a {'x' * 2**17}\nb: [{'*a, ' * 99}]", "limit of 10 MiB once"),
    "recursive": ("a: &a\n  b: [*a]", "line 2, has *a inside &a"),
    "deep": ("a: " + "[" * 10**5 + "]" * 10**5, "more than 50 levels"),
    "deep by alias": (f"a: &a {nested(30)}\nb: {nested(30, '*a')}", "line 2, is nested more"),
    "many": (f"a: [{'1,' * limits.VALUES}]", f"{TOO_MANY}. Keep data in a file"),
    "huge": ("#" * (limits.BYTES + 1), "over the limit of 10 MiB"),
}


@pytest.mark.parametrize("kind", BEYOND)
def test_an_experiment_beyond_a_limit_is_refused(user, kind):
    text, message = BEYOND[kind]
    user.write("conf/experiment/mine.yaml", text.encode())
    refusal = user.refusal()
    assert refusal.startswith(str(user.path / "conf/experiment/mine.yaml"))
    assert message in refusal


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("optimizer/sgd", "optimizer=sgd"),
        ("optimizer/sgd", "optimizer=adam,sgd"),
        ("searcher/own", "searcher=own"),
        ("main", "--config-name main"),
    ],
)
def test_every_file_is_held_to_the_limits(user, name, line):
    user.write(f"conf/{name}.yaml", ALIASES)
    assert f"{name}.yaml, line 6, {TOO_MANY}" in user.refusal(line)


def test_so_is_a_swept_option_of_a_hydra_program(program):
    program.write("conf/main.yaml", "defaults: [optimizer: adam]")
    program.write("conf/optimizer/sgd.yaml", ALIASES)
    assert f"sgd.yaml, line 6, {TOO_MANY}" in program.refusal("optimizer=adam,sgd")


def test_labels_and_ordinary_anchors_load(tmp_path):
    labels = "".join(f"  class_{n}: {n}\n" for n in range(5000))
    chain = multiplied("a0: &a0 {x: 1}", lambda n, m: f"a{n}: &a{n} {{<<: *a{m}}}", levels=60)
    (tmp_path / "data.yaml").write_text(f"labels:\n{labels}{chain}")
    data = files.read_mapping(tmp_path / "data.yaml")
    assert (len(data["labels"]), data["a59"]) == (5000, {"x": 1})


def test_the_greatest_depth_composes(user):
    user.experiment(f"z: {nested(limits.DEPTH - 1)}")
    assert user.job(f"'+y={nested(limits.DEPTH - 1)}'").config.keys() >= {"y", "z"}
    user.experiment(f"z: {nested(limits.DEPTH)}")
    assert "50 levels" in user.refusal()


@pytest.mark.parametrize(
    "line",
    [f"+z={nested(200)}", f"+z=1,{nested(200)}", f"+z{'.a' * 999}=1"],
    ids=["value", "choice", "key"],
)
def test_a_deep_override_is_refused(user, line):
    refusal = user.refusal(f"'{line}'")
    assert "The override of z" in refusal
    assert "50 levels" in refusal


def test_brackets_in_quotes_are_no_levels(user):
    assert user.job(f"\"+z='{'(' * 99}'\"").config["z"] == "(" * 99


@pytest.mark.parametrize("form", ["${a%d}", "${.a%d}"])
def test_interpolations_that_multiply_are_refused(user, form):
    user.experiment(multiplied("a0: x", lambda n, m: f"a{n}: {form % m * 10}"))
    assert "a6 passes the limit of 200,000 values" in user.refusal()


@pytest.mark.parametrize("form", ["${a%d}", "${oc.select:a%d,x}", "${link.a%d}"])
def test_a_long_text_that_multiplies_is_refused(form):
    config = {"a0": "x" * 10**6} | {f"a{n + 1}": form % n * 10 for n in range(4)}
    with pytest.raises(UsageError, match="a2 passes the limit of 50 MiB"):
        check_interpolations({"link": "${all}", "all": config} if "link" in form else config)


def test_a_suffix_in_capitals_is_named(user):
    (user.path / "conf/experiment/mine.yaml").rename(user.path / "conf/experiment/mine.YAML")
    assert "mine.YAML to mine.yaml" in user.refusal()


def test_an_empty_experiment_is_named_if_the_task_is_missing(user):
    user.write("conf/experiment/mine.yaml", "# @package _global_\n")
    with pytest.raises(UsageError, match="experiment/mine.yaml is empty"):
        user.job()
    assert user.job("task=mine.fit").settings.task == "mine.fit"
