import pytest

from sweep.space.constraints import bind, check_constraint


def holds(text, params=(), metrics=(), config=(), words=()):
    constraint = bind(check_constraint(text), dict(params), words, dict(config))
    excess = constraint.excess(dict(params), dict(metrics))
    return None if excess is None else excess <= 0


@pytest.mark.parametrize(
    ("text", "metrics", "expected"),
    [
        ("size <= 1e6", {"size": 1e6}, True),
        ("size<1e+6", {"size": 1e6}, False),
        ("size ≤ 1_000", {"size": 1001}, False),
        ("1e6 >= size", {"size": 5}, True),
        ("val/acc > .9", {"val/acc": 0.95}, True),
        ("top-5 >= 0.5 and f1@0.5 > -1", {"top-5": 0.5, "f1@0.5": -0.5}, True),
        ("`time (s)` < 2", {"time (s)": 3}, False),
        ("0 < a / b <= 2", {"a": 3, "b": 1}, False),
        ("a < 1 or b < 1", {"a": 3, "b": 0}, True),
        ("a / b < 1", {"a": 1, "b": 0}, False),
        ("size <= 5", {"size": None}, False),  # NaN
        ("size <= 5", {"other": 1}, None),
        ("2 ** a < 5", {"a": 1e9}, False),
    ],
)
def test_over_metrics(text, metrics, expected):
    assert holds(text, metrics=metrics) is expected


def test_over_parameters_and_the_config():
    point = {"model.width": 48, "heads": 5, "opt": "sgd"}
    assert holds("model.width % heads == 0", point) is False
    assert holds("model.width/heads < 10", point) is True
    assert holds("model.width*layers <= 100", point, config={"layers": 3}) is False
    assert holds("opt != sgd or heads < 5", point, words={"sgd"}) is False
    assert holds("opt == 'sgd'", point) is True


def test_a_key_that_a_condition_switches_off_breaks_nothing():
    assert bind("momentum < 0.5", {"momentum"}, (), {}).excess({}, {}) <= 0


@pytest.mark.parametrize(
    "text",
    [
        "",
        "size",
        "size = 5",
        "size =< 5",
        "size <= 1M",
        "1 < 2",
        "a[0] < 1",
        "open('{made}', 'w') != 1",
        "(lambda: 1)() < a",
        "a < " + "(" * 5000,
    ],
)
def test_anything_else_is_refused_and_never_run(text, tmp_path):
    with pytest.raises(ValueError, match="Compare names and plain numbers"):
        check_constraint(text.format(made=tmp_path / "made"))
    assert not (tmp_path / "made").exists()
