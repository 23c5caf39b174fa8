"""Scores points with hebo's Gaussian process and MACE acquisition. The only importer of hebo."""

import warnings

import numpy as np
import torch
from gpytorch.kernels import MaternKernel, ScaleKernel
from linear_operator.utils.warnings import NumericalWarning

from sweep import patching
from sweep.search.gaussian import Kernel
from sweep.search.tradeoffs import Score

# Importing hebo sets torch to one thread for the whole process.
_threads = torch.get_num_threads()
try:
    from hebo.acquisitions.acq import MACE
    from hebo.models.gp.gp import GP
finally:
    torch.set_num_threads(_threads)

warnings.filterwarnings("ignore", category=NumericalWarning)

_NOISE_FLOOR = 8e-4  # hebo's own; its model works in single precision
_KAPPA = 1.0


@patching.overrides
class _Model(GP):
    def predict(self, Xc: torch.Tensor, Xe: None) -> tuple[torch.Tensor, torch.Tensor]:
        """Add the prior mean, without which it was fitted."""
        mean, variance = super().predict(Xc, Xe)
        return mean + _tensor(self.prior_mean(Xc.numpy().astype(float))[:, None]), variance

    @property
    def noise(self) -> torch.Tensor:
        """Report no noise. MACE would jitter its scores by it, from torch's global random state."""
        return torch.zeros(1)


def fit_model(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> GP:
    """Build hebo's GP with a kernel fitted already, in place of its own 100 epochs of training."""
    covariance = ScaleKernel(MaternKernel(nu=2.5, ard_num_dims=x.shape[1]))
    model = _Model(
        x.shape[1], 0, 1, kern=covariance, ard_kernel=False, num_epochs=0, pred_likeli=False
    )
    model.prior_mean = kernel.mean
    model.fit(_tensor(x), None, _tensor((y - kernel.mean(x))[:, None]))
    # The model rescales its inputs and targets, so the kernel has to follow.
    shift, scale = model.yscaler.mean[0], model.yscaler.std[0]
    model.gp.cov.base_kernel.lengthscale = _tensor(kernel.lengths) * model.xscaler.scale_
    model.gp.cov.outputscale = float(kernel.scale) / scale**2
    model.gp.mean.constant = -shift / scale
    noise = max(kernel.noise, _NOISE_FLOOR * max(1.0, kernel.scale / 4))
    model.lik.noise = (float(noise) / scale**2).clamp(min=2 * model.noise_lb)
    return model


def mace(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, best: float, rng: np.random.Generator
) -> Score:
    """Score by MACE's three objectives. Random weights pick one point of their Pareto front."""
    objectives = MACE(fit_model(kernel, x, y), best_y=float(best), kappa=_KAPPA)
    weights = rng.dirichlet([1, 4, 1])  # confidence bound, expected and probable improvement

    def score(features: np.ndarray) -> np.ndarray:
        with torch.random.fork_rng(devices=[]):
            return -objectives.eval(_tensor(features), None).numpy() @ weights

    return score


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32)


# The first fit makes torch import much more of itself; have that done along with this module.
fit_model(Kernel(np.ones(1)), np.array([[0.0], [1.0]]), np.array([0.0, 1.0]))
