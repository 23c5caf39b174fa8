import numpy as np
import pytest
from scipy.stats import norm

from sweep.search import acquire, evidence, gaussian
from sweep.search.base import Observation
from sweep.search.encoding import Encoding
from sweep.space import parse_space


def wave(count=30):
    x = np.random.default_rng(0).random((count, 3))
    return x, np.sin(6 * x[:, 0])


def test_the_kernel_finds_the_dimension_that_matters():
    x, y = wave()
    kernel = gaussian.fit_kernel(x[:25], y[:25])
    assert kernel.lengths[0] < kernel.lengths[1:].min() / 3
    assert gaussian.Posterior(kernel, x[:25], y[:25]).mean(x[25:]) == pytest.approx(y[25:], abs=0.1)


def test_expected_improvement_is_the_textbook_one_and_keeps_a_slope_far_out():
    z = np.linspace(-5, 5, 21)
    ours = gaussian.log_expected_improvement(-2 * z, np.full(21, 2.0), 0.0)
    assert np.exp(ours) == pytest.approx(2 * (z * norm.cdf(z) + norm.pdf(z)))
    far = gaussian.log_expected_improvement(np.array([50.0, 100, 1000]), np.ones(3), 0.0)
    assert np.isfinite(far).all() and (np.diff(far) < 0).all()


@pytest.mark.slow
def test_hebos_model_takes_the_fitted_kernel_and_leaves_torch_as_it_was():
    pytest.importorskip("gpytorch")
    import torch

    from sweep.search import hebo_model

    x, y = wave()
    kernel, state = gaussian.Kernel(np.array([0.3, 1.0, 2.0]), 1.5, 0.02), torch.get_rng_state()
    model = hebo_model.fit_model(kernel, x[:20], 3 * y[:20] + 1)
    with torch.no_grad():
        mean, variance = model.predict(torch.tensor(x[20:]).float(), None)
    expected, deviation = gaussian.Posterior(kernel, x[:20], 3 * y[:20] + 1).predict(x[20:])
    assert mean.numpy().ravel() == pytest.approx(expected, abs=0.01)
    assert variance.numpy().ravel() == pytest.approx(deviation**2, abs=0.01)
    hebo_model.mace(kernel, x, y, 0.0, np.random.default_rng(0))(x)
    assert torch.equal(state, torch.get_rng_state())


def test_a_score_cut_short_is_not_taken_for_a_final_one():
    trials = [
        Observation({}, "completed", [1, 2, 3], [5.0, 4.0, 3.0]),
        Observation({}, "running", [1], [4.5]),
        Observation({}, "pruned", [1, 2], [7.0, 8.0]),
        Observation({}, "completed", [1], [6.0]),
        Observation({}, "failed", [1], [0.0]),
    ]
    assert evidence.final_losses(trials) == pytest.approx([3, 3, 6, 6, np.nan], nan_ok=True)


def test_a_long_history_is_cut_to_a_fixed_size_that_keeps_the_best_and_the_running():
    history = [Observation({}, "completed", [1], [abs(i - 1234.0)]) for i in range(10_000)]
    history[77] = Observation({})
    table = evidence.gather(history, [[i] for i in range(10_000)])
    assert len(table.units) <= evidence.MAX_FINISHED + 1
    assert table.units[np.nanargmin(table.targets), 0] == 1234
    assert table.units[~table.known].tolist() == [[77]]


def test_under_a_time_budget_the_cheaper_of_equal_points_is_preferred():
    space = parse_space({"x": "interval(0, 1)", "size": "interval(0, 1)"})
    units = np.random.default_rng(0).random((10, 2))

    def chosen_size(growth):
        history = [
            Observation({}, "completed", [1], [(x - 0.5) ** 2], np.exp(growth * size))
            for x, size in units
        ]
        table, rng = evidence.gather(history, units), np.random.default_rng(0)
        return acquire.rank_candidates(table, Encoding(space), acquire.expected_improvement, rng)[
            0, 1
        ]

    assert chosen_size(4) < 0.5 < chosen_size(-4)


def test_rows_share_features_exactly_when_they_are_the_same_point():
    space = parse_space(
        {
            "n": {"domain": "tag(log, int(interval(1, 4)))", "when": {"kind": ["a", "c"]}},
            "kind": "a,b,c",
            "name": [f"v{i}" for i in range(20)],
        }
    )
    units = np.random.default_rng(0).random((400, 3))
    points = [str(space.from_unit(row)) for row in units]
    features = [row.tobytes() for row in Encoding(space).features(units)]
    assert len(set(points)) == len(set(features)) == len(set(zip(points, features, strict=True)))
