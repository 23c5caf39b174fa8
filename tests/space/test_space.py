import json
import random
from collections import Counter

import pytest

from sweep.errors import UsageError
from sweep.space import Choice, Interval, parse_space

OPTIMIZERS = {
    "momentum": {"domain": "range(0.1, 0.4, 0.1)", "when": {"optimizer": "sgd"}},
    "optimizer": "choice(sgd, adam)",
    "nesterov": {"choices": [True, False], "when": {"momentum": [0.2, 0.3]}},
}


def dimension(entry):
    return parse_space({"x": entry}).dimensions["x"]


def shares(entry, count=1200):
    return Counter(map(dimension(entry).from_unit, ((i + 0.5) / count for i in range(count))))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("interval(0, 1)", Interval(0.0, 1.0)),
        ("tag(log, interval(1e-8, 1e-4))", Interval(1e-8, 1e-4, log=True)),
        ("int(interval(1, 5))", Interval(1, 5, integer=True)),
        ("tag(log, int(interval(1, 64)))", Interval(1, 64, log=True, integer=True)),
        ("int(tag(log, range(1, 4)))", Choice((1, 2, 3), ordered=True, log=True)),
        ({"low": 1, "high": 9, "type": "int"}, Interval(1, 9, integer=True)),
        ({"low": 1, "high": 9, "log": True}, Interval(1.0, 9.0, log=True)),
        ("a,b", Choice(("a", "b"))),
    ],
)
def test_domains(entry, expected):
    assert dimension(entry) == expected


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ("range(1, 4)", "[1, 2, 3]"),
        ("range(3)", "[0, 1, 2]"),
        ("range(0.1, 0.4, 0.1)", "[0.1, 0.2, 0.3]"),
        ("range(6, 0, -2)", "[6, 4, 2]"),
        ("range(1, 2, 0.5)", "[1.0, 1.5]"),
        ({"low": 0.1, "high": 0.3, "step": 0.1}, "[0.1, 0.2, 0.3]"),
        ("choice('1', 1, 1.0, true, [a, 'b c'])", '["1", 1, 1.0, true, ["a", "b c"]]'),
        ([None, 1, "a", [1, 2], {"k": 0}], '[null, 1, "a", [1, 2], {"k": 0}]'),
        ("interval(2, 2)", "[2.0]"),
        (7, "[7]"),
    ],
)
def test_listed_values_are_exact_and_keep_their_types(entry, values):
    assert json.dumps(dimension(entry).values) == values


def test_a_decimal_range_stays_on_its_grid():
    assert sorted(shares("range(1.0, 2.5, 0.1)")) == [tenths / 10 for tenths in range(10, 25)]


@pytest.mark.parametrize("entry", ["range(1, 5)", "int(interval(1, 4))"])
def test_the_ends_are_drawn_as_often_as_the_middle(entry):
    assert shares(entry) == {1: 300, 2: 300, 3: 300, 4: 300}


@pytest.mark.parametrize("entry", ["tag(log, interval(1, 1000))", "tag(log, range(1, 1000))"])
def test_a_log_scale_gives_each_decade_a_like_share(entry):
    drawn = shares(entry)
    for low in (10, 100):
        assert 350 < sum(n for value, n in drawn.items() if low <= value < 10 * low) < 410


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("interval(2, 1)", "above the high end"),
        ("tag(log, interval(0, 1))", "log scale"),
        ("tag(log, choice(a, b))", "log scale"),
        ("tag(lgo, interval(1, 2))", "only tag is log"),
        ("interval(0, inf)", "finite"),
        ("range(0, 1, 0)", "step is zero"),
        ("range(3, 3)", "excludes its end"),
        ("range(0, 1e12)", "more than"),
        ("choice()", "empty"),
        ([], "empty"),
        ([1, 1], "listed 2 times"),
        ([float("nan")], "JSON"),
        ("choice(null, 1)", "YAML list"),
        ("intervall(0, 1)", "Did you mean interval"),
        ("interval(1", "in quotes"),
        (None, "no domain"),
        ({"low": 0, "hihg": 1}, "Did you mean high"),
        ({"low": 0}, "low and high"),
        ({"choices": [1], "when": {"y": 1}}, "not swept"),
        ({"choices": [1, 2], "when": {"x": 1}}, "depends on itself"),
        ({"choices": [1, 2], "when": {"x": 3}}, "never tried"),
    ],
)
def test_nonsense_is_refused_by_name(entry, cause):
    with pytest.raises(UsageError, match=f"x: .*{cause}"):
        dimension(entry)


def test_all_faults_come_in_one_report():
    with pytest.raises(UsageError, match=r"(?s)model\.a: .*b: "):
        parse_space({"model": {"a": "interval(2, 1)"}, "fine": "1,2", "b": []})


def test_a_parameter_is_absent_unless_its_condition_holds():
    space = parse_space(OPTIMIZERS)
    assert list(space.points())[-1] == {"optimizer": "adam"}
    assert space.size == 6
    assert space.contains({"optimizer": "sgd", "momentum": 0.1})
    assert not space.contains({"optimizer": "sgd", "momentum": 0.2})
    assert not space.contains({"optimizer": "adam", "momentum": 0.1})
    assert space.describe()[0] == ("momentum", "0.1, 0.2, 0.3; when optimizer is sgd")


def test_pinning_a_parent_switches_its_children_off():
    space = parse_space({**OPTIMIZERS, "optimizer": "adam"})
    assert list(space.points()) == [{"optimizer": "adam"}]


def test_the_empty_space_has_one_point():
    assert (parse_space({}).size, list(parse_space({}).points())) == (1, [{}])


@pytest.mark.parametrize("seed", range(20))
def test_size_points_and_coordinates_agree(seed):
    rng, spec = random.Random(seed), {}
    for key in "abcde":
        parents = rng.sample(sorted(spec), rng.randint(0, min(len(spec), 2)))
        when = {"when": {p: rng.sample([1, 2, 4], rng.randint(1, 2)) for p in parents}}
        spec[key] = {"choices": [4, 1, 2], "log": rng.random() < 0.5} | (when if parents else {})
    space = parse_space(spec)
    points = list(space.points())
    assert len(set(map(json.dumps, points))) == len(points) == space.size
    assert all(space.from_unit(space.to_unit(point)) == point for point in points)
    assert space.from_unit([rng.random() for _ in spec]) in points


def test_first_points_may_be_partial_or_nested_but_not_outside():
    space = parse_space({"model.lr": "interval(0, 1)", "layers": "1,2"})
    assert space.check_points([{"model": {"lr": 1}}]) == [{"model.lr": 1}]
    with pytest.raises(UsageError, match=r"(?s)\[0\]: model.lr=2 .*\[1\]: .*mean layers"):
        space.check_points([{"model.lr": 2}, {"layer": 1}])
