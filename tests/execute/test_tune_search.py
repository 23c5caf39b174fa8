import pytest
from ray import tune

from support.cluster import local_cluster
from sweep.errors import UsageError
from sweep.tune import Search


def searcher(space, name="random", **options):
    search = Search(name, seed=0, **options)
    assert search.set_search_properties("loss", "min", space)
    return search


def test_tunes_domains_keep_their_meaning():
    act = object()
    space = {
        "lr": tune.loguniform(1e-4, 1e-1),
        "net": {"layers": tune.randint(1, 4), "sizes": [8, tune.qrandint(16, 48, 16)]},
        "drop": tune.quniform(0.1, 0.3, 0.1),
        "act": tune.choice([act, None, [1, 2]]),
        "fixed": "text",
    }
    search = searcher(space, points_to_evaluate=[{"net": {"layers": 3}, "act": None}])
    configs = [search.suggest(str(n)) for n in range(60)]
    assert (configs[0]["net"]["layers"], configs[0]["act"]) == (3, None)
    assert {c["net"]["layers"] for c in configs} == {1, 2, 3}
    assert {tuple(c["net"]["sizes"]) for c in configs} == {(8, 16), (8, 32), (8, 48)}
    assert {c["drop"] for c in configs} == {0.1, 0.2, 0.3}
    assert all(choice in [c["act"] for c in configs] for choice in (act, None, [1, 2]))
    assert 10 < sum(c["lr"] < 1e-3 for c in configs) < 30
    assert {c["fixed"] for c in configs} == {"text"}


def test_a_finite_space_finishes_also_after_a_restore(tmp_path):
    search = searcher({"x": tune.choice([1, 2])})
    first = search.suggest("a")
    search.save(tmp_path / "state")
    search = Search("random")
    search.restore(tmp_path / "state")
    assert {first["x"], search.suggest("b")["x"]} == {1, 2}
    assert search.suggest("c") == Search.FINISHED


def test_an_unbounded_domain_is_refused_by_name():
    with pytest.raises(UsageError, match="noise has a domain"):
        searcher({"noise": tune.randn()})


@pytest.mark.parametrize(
    "domain",
    [
        tune.choice([0.0, tune.uniform(0.1, 0.4)]),
        tune.choice([{"rate": [tune.randint(1, 3)]}, None]),
        tune.grid_search([0.0, tune.sample_from(lambda _: 1)]),
        tune.choice([0.0, tune.grid_search([1, 2])]),
    ],
)
def test_a_domain_inside_a_choice_is_refused_by_name(domain):
    with pytest.raises(UsageError, match="net/dropout has a domain among its choices"):
        searcher({"net": {"dropout": domain}})


def test_two_parameters_of_one_name_are_refused():
    with pytest.raises(UsageError, match="both called a/b"):
        searcher({"a/b": tune.uniform(0, 1), "a": {"b": tune.uniform(0, 1)}})


@pytest.mark.ray
def test_it_searches_for_a_stock_tuner(tmp_path):
    def train(config):
        for step in (1, 2, 3):
            tune.report({"score": -((config["x"] - 0.3) ** 2) - 1 / step})

    options = tune.TuneConfig(
        search_alg=Search("hebo", seed=0, warmup=5),
        scheduler=tune.schedulers.ASHAScheduler(max_t=3),
        metric="score",
        mode="max",
        num_samples=14,
        reuse_actors=True,
    )
    with local_cluster({"cpus": 1}) as cluster, cluster.connected():
        results = tune.Tuner(
            train,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=options,
            run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()
    assert (len(results), results.num_errors) == (14, 0)
    assert results.get_best_result().config["x"] == pytest.approx(0.3, abs=0.03)
