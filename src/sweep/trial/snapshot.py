"""Copies a checkpoint to host memory at one stroke, so that it can be written while training."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_ALIGNMENT = 64
_spare: list[np.ndarray] = []  # memory that has been touched fills three times as fast


class Snapshot:
    """A value as it is now, with its tensors on the CPU. Raises what pickling it raises."""

    def __init__(self, value: Any) -> None:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(value)
        self._pickled = file.getvalue()
        ends = np.cumsum([0, *(-(-t.nbytes // _ALIGNMENT) * _ALIGNMENT for t in pickler.tensors)])
        spare = _spare.pop() if _spare else None
        fits = spare is not None and len(spare) >= ends[-1]
        self._memory = spare if spare is not None and fits else np.empty(ends[-1], np.uint8)
        self._tensors = [
            torch.from_numpy(self._memory[start : start + tensor.nbytes])
            .view(tensor.dtype)
            .view(tensor.shape)
            .copy_(tensor.detach())
            .requires_grad_(tensor.requires_grad)
            for tensor, start in zip(pickler.tensors, ends, strict=False)
        ]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield the value, once. Its memory then goes to the next snapshot."""
        yield _Unpickler(self._pickled, self._tensors).load()
        _spare[:] = [self._memory]


class _Pickler(pickle.Pickler):
    """Sets plain tensors aside. Any other kind pickles its own data, or holds plain ones."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []
        self._indices: dict[object, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not torch.Tensor or value.layout != torch.strided or vars(value):
            return None
        if value.is_quantized or value.is_meta or value.is_nested or not value.numel():
            return None
        key = value.device, value.data_ptr(), value.dtype, value.shape, value.stride()  # tied ones
        if key not in self._indices:
            self._indices[key] = len(self.tensors)
            self.tensors.append(value)
        return self._indices[key]


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._tensors = tensors

    def persistent_load(self, index: int) -> torch.Tensor:
        return self._tensors[index]
