"""Recognises a model's weights by a few values of each tensor, also in a copy or after a reload."""

from dataclasses import dataclass
from typing import Any

_VALUES_PER_TENSOR = 16


@dataclass(frozen=True)
class Weights:
    """A set of tensors. It is empty for a model whose values this rank cannot read."""

    samples: frozenset[tuple[float, ...]] = frozenset()

    @classmethod
    def of(cls, *models: Any) -> "Weights":
        tensors = (p for model in models for p in model.parameters())
        # A subclass may be sharded, quantized or not yet initialised.
        plain = (p.detach() for p in tensors if type(p).__name__ == "Parameter" and not p.is_meta)
        return cls(frozenset(_sample(p) for p in plain if p.is_floating_point() and p.numel()))

    def __bool__(self) -> bool:
        return bool(self.samples)

    def __or__(self, other: "Weights") -> "Weights":
        return Weights(self.samples | other.samples)

    def __sub__(self, other: "Weights") -> "Weights":
        return Weights(self.samples - other.samples)

    def share(self, other: "Weights") -> bool:
        """Say whether any of the other's tensors is among these."""
        return not self.samples.isdisjoint(other.samples)

    def hold(self, other: "Weights") -> bool:
        """Say whether all of the other's tensors are among these, if only in half precision."""
        import torch

        casts = (
            {_sample(torch.tensor(sample, dtype=dtype, device="cpu")) for sample in other.samples}
            for dtype in (torch.float32, torch.float16, torch.bfloat16)
        )
        return any(self.samples >= cast for cast in casts)


def _sample(tensor: Any) -> tuple[float, ...]:
    stride = max(tensor.numel() // _VALUES_PER_TENSOR, 1)
    return tuple(tensor.flatten()[::stride][:_VALUES_PER_TENSOR].float().nan_to_num().tolist())
