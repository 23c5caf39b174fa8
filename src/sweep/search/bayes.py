"""The Gaussian process searchers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from sweep.errors import UsageError
from sweep.search.base import EarlierScores, Observation
from sweep.search.modelled import ModelledSearch
from sweep.space import Space

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

    from sweep.search.acquire import Acquisition
    from sweep.search.encoding import Encoding
    from sweep.search.transfer import Transfer


class GpSearch(ModelledSearch):
    preload = "sweep.search.acquire"

    def __init__(
        self,
        space: Space,
        seed: int,
        warmup: int | None = None,
        earlier: Sequence[EarlierScores] = (),
    ) -> None:
        """The prior from `earlier` sweeps stands in for most of the warm-up."""
        self.space, self._earlier = space, earlier
        super().__init__(space, seed, 2 if warmup is None and earlier and self.transfer else warmup)

    def propose(
        self, history: Sequence[Observation], units: Sequence[Sequence[float]], seed: int
    ) -> Iterable[Sequence[float]]:
        import numpy as np

        from sweep.search.acquire import rank_candidates
        from sweep.search.evidence import gather

        acquisition = self.acquisition()
        # More threads only slow matrices this small, and take cores from the trials.
        with self._pools.limit(limits=1):
            evidence = gather(history, units)
            rng = np.random.default_rng(seed)
            return rank_candidates(evidence, self._encoding, acquisition, rng, self.transfer)

    def acquisition(self) -> "Acquisition":
        from sweep.search.acquire import expected_improvement

        return expected_improvement

    @cached_property
    def transfer(self) -> "Transfer":
        from sweep.search.transfer import Transfer

        return Transfer(self.space, self._earlier)

    @cached_property
    def _encoding(self) -> "Encoding":
        from sweep.search.encoding import Encoding

        return Encoding(self.space)

    @cached_property
    def _pools(self) -> "ThreadpoolController":
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()


class HeboSearch(GpSearch):
    preload = "sweep.search.hebo_model"

    def acquisition(self) -> "Acquisition":
        try:
            from sweep.search.hebo_model import mace
        except Exception as error:  # mismatched versions fail in many ways
            raise UsageError(
                f"hebo is installed but cannot be loaded: {type(error).__name__}: {error}\n"
                "Repair the installation, or go on with the built-in GP:  searcher=gp"
            ) from error
        return mace
