"""Runs as a table and a plot."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks.replay.simulate import Run

Results = dict[str, list[Run]]
_RESAMPLES = 400


def regrets(runs: list[Run], times: np.ndarray) -> np.ndarray:
    """One row a run. Before its first report a run's regret is infinite."""
    return np.array(
        [np.array([np.inf, *r.regrets])[np.searchsorted(r.times, times, "right")] for r in runs]
    )


def time_to(runs: list[Run], regret: float) -> float:
    """When the mean regret first gets that low; infinite if it never does."""
    times = np.unique(np.concatenate([run.times for run in runs]))
    reached = times[regrets(runs, times).mean(0) <= regret + 1e-12]
    return float(reached[0]) if len(reached) else np.inf


def final(runs: list[Run]) -> tuple[float, float]:
    """The mean regret at the end, and its standard error."""
    return with_error(np.array([run.regrets[-1] if run.regrets else np.inf for run in runs]))


def mean_regret(runs: list[Run], budget: float) -> tuple[float, float]:
    """The regret over the budget, less its first twelfth, and its standard error."""
    curves = regrets(runs, np.linspace(budget / 12, budget, 111))
    return with_error(np.minimum(curves, 1).mean(1))


def with_error(values: np.ndarray) -> tuple[float, float]:
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return values.mean(), error


def speed_up(ours: list[Run], theirs: list[Run], budget: float | None) -> float:
    """How many times sooner our mean regret reaches their final one; 0 if it never does."""
    timed = ours if budget else [replace(run, times=run.spent) for run in ours]
    whole = budget or float(np.mean([run.trained for run in theirs]))
    return whole / time_to(timed, final(theirs)[0])


def speed_up_range(ours: list[Run], theirs: list[Run], budget: float | None) -> list[float]:
    """The middle 68% of speed-ups, when the tasks are drawn anew and each one's runs too."""
    rng, names = random.Random(0), sorted({run.task for run in ours} & {r.task for r in theirs})
    sides = [
        {name: [r for r in runs if r.task == name] for name in names} for runs in (ours, theirs)
    ]

    def draw() -> float:
        drawn = rng.choices(names, k=len(names))
        a, b = ([r for n in drawn for r in rng.choices(side[n], k=len(side[n]))] for side in sides)
        return speed_up(a, b, budget)

    return np.quantile([draw() for _ in range(_RESAMPLES)], [0.16, 0.84]).tolist()


def ratio(ours: list[Run], theirs: list[Run], budget: float | None) -> str:
    if not (times := speed_up(ours, theirs, budget)):
        return "not reached"
    return "{:.1f} ({:.1f} to {:.1f})".format(times, *speed_up_range(ours, theirs, budget))


def table(results: Results, baselines: list[str], budget: float | None) -> str:
    """Compare the searchers. With no `budget` of time, the runs had one of trials.

    A speed-up is then in the training time of all workers together.
    """
    head = ["Searcher", "Runs", "Trials", "Busy", "Repeats", "CPU s a trial", "Final regret"]
    head.append("Mean regret" if budget else "Training time")
    head += [f"Speed-up over {name}" for name in baselines]
    rows = [head, ["---"] * len(head)]
    for name, runs in results.items():
        trials = sum(run.trials for run in runs)
        row = [
            name,
            str(len(runs)),
            f"{trials / len(runs):.0f}",
            f"{np.mean([run.busy for run in runs]):.0%}",
            str(sum(run.repeats for run in runs)),
            f"{sum(run.thinking for run in runs) / trials:.3f}",
            "{:.3f} ± {:.3f}".format(*final(runs)),
        ]
        trained = np.array([run.trained for run in runs])
        row.append(
            "{:.3f} ± {:.3f}".format(*mean_regret(runs, budget) if budget else with_error(trained))
        )
        for baseline in baselines:
            row.append("1" if baseline == name else ratio(runs, results[baseline], budget))
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: Results, budget: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    times = np.linspace(budget / 20, budget, 96)
    for name, runs in results.items():
        curves = regrets(runs, times)
        curves[np.isinf(curves)] = np.nan
        mean, error = curves.mean(0), curves.std(0) / np.sqrt(max(len(runs) - 1, 1))
        [line] = axes.plot(times, mean, label=name)
        axes.fill_between(
            times, mean - error, mean + error, color=line.get_color(), alpha=0.1, lw=0
        )
    axes.set(xlabel="time (median full trainings)", ylabel="mean regret", xlim=(0, budget))
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.0))
    axes.legend(frameon=False, ncols=2)
    figure.savefig(path, dpi=100)
