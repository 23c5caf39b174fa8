"""Optuna's tree-structured Parzen estimator, asked afresh for each point."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from sweep.search.base import Observation
from sweep.search.modelled import ModelledSearch
from sweep.space import Choice

_ASKS = 5  # in a small space the first answers may have been tried already


class TpeSearch(ModelledSearch):
    preload = "optuna"

    def propose(
        self, history: Sequence[Observation], units: Sequence[Sequence[float]], seed: int
    ) -> Iterator[Sequence[float]]:
        import numpy as np
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        from sweep.search.encoding import Encoding
        from sweep.search.evidence import gather, single_target

        # Optuna sees unit coordinates, so that every domain keeps the meaning it has elsewhere.
        distributions: dict[str, Any] = {
            key: CategoricalDistribution([d.to_unit(value) for value in d.values])
            if isinstance(d, Choice) and not d.ordered
            else FloatDistribution(0, 1)
            for key, d in self.space.dimensions.items()
        }
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed)
            study = optuna.create_study(sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)
        evidence = gather(history, units)
        targets = single_target(evidence, np.random.default_rng(seed))
        worst = np.nanmax(targets)
        for row, target in zip(evidence.units.clip(0, 1).tolist(), targets, strict=True):
            params = {k: u for k, u in zip(distributions, row, strict=True) if not math.isnan(u)}
            study.add_trial(
                optuna.trial.create_trial(
                    params=params,
                    distributions={key: distributions[key] for key in params},
                    # Until it reports, a running trial counts as bad, which keeps others off it.
                    value=float(worst if math.isnan(target) else target),
                )
            )
        # TPE's kernels are wide enough to reach into a region that fails, so answers whose
        # nearest trial failed come last.
        encoding, risky = Encoding(self.space), []
        tried = encoding.features(evidence.units)
        for _ in range(_ASKS):
            params = study.ask(distributions).params
            answer = [params[key] for key in distributions]
            nearest = np.square(tried - encoding.features(np.array([answer]))).sum(1).argmin()
            if evidence.failed[nearest]:
                risky.append(answer)
            else:
                yield answer
        yield from risky
