"""Copies a checkpoint to host memory at one stroke, so that it can be written while training."""

import io
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

_ALIGNMENT = 64
_LARGE = 16 * 2**20
_HEADROOM = 8  # times its size must be free, as the node's other trials reserve too
# Fresh memory fills up to twenty times as slowly as that which has been touched, so it is kept.
_spare: list[np.ndarray] = []
_touching = threading.Lock()
_made = weakref.WeakValueDictionary[int, np.ndarray]()


def bytes_held() -> int:
    """Add up the memory of the large snapshots, in use or spare."""
    return sum(len(memory) for memory in list(_made.values()))


def reserve(size: int) -> None:
    """Touch memory for two snapshots of about this size, while training goes on."""
    if size > _LARGE and not _spare:
        count = min(psutil.virtual_memory().available // (_HEADROOM * size), 2)
        _spare.extend([_memory(size) for _ in range(count)])
        threading.Thread(target=_touch, args=(list(_spare),), daemon=True).start()


def _touch(memories: list[np.ndarray]) -> None:
    for memory in memories:
        for start in range(0, len(memory), _LARGE):
            with _touching:
                if any(memory is each for each in _spare):  # and so in no snapshot's use
                    memory[start : start + _LARGE : 4096] = 0


def _memory(size: int) -> np.ndarray:
    with _touching:
        for index, memory in enumerate(_spare):
            if size <= len(memory) < 2 * size:
                return _spare.pop(index)
        if size > _LARGE:
            _spare.clear()
    memory = np.empty(size + size // 50, np.uint8)
    if size > _LARGE:
        _made[id(memory)] = memory
    return memory


class Snapshot:
    """A value as it is now, with its tensors on the CPU. Raises what pickling it raises."""

    def __init__(self, value: Any) -> None:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(value)
        self._pickled = file.getvalue()
        ends = np.cumsum([0, *(-(-t.nbytes // _ALIGNMENT) * _ALIGNMENT for t in pickler.tensors)])
        memory = _memory(ends[-1])
        if len(memory) > _LARGE:
            weakref.finalize(self, _spare.append, memory)
        self._tensors = [
            torch.from_numpy(memory[start : start + tensor.nbytes])
            .view(tensor.dtype)
            .view(tensor.shape)
            .copy_(tensor.detach())
            .requires_grad_(tensor.requires_grad)
            for tensor, start in zip(pickler.tensors, ends, strict=False)
        ]

    def save(self, path: Path) -> None:
        torch.save(_Unpickler(self._pickled, self._tensors).load(), path)


class Staging:
    """A temporary folder for a checkpoint's files, of which some are snapshots until `write`."""

    def __init__(self, parent: Path | None) -> None:
        self._temporary = tempfile.TemporaryDirectory(dir=parent)
        self._snapshots: dict[str, Snapshot] = {}
        self.folder = Path(self._temporary.name)

    def add(self, name: str, value: Any) -> None:
        self._snapshots[name] = Snapshot(value)

    def discard(self) -> None:
        self._temporary.cleanup()

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Yield the folder with all its files, and remove it afterwards."""
        with self._temporary:
            for name, snapshot in self._snapshots.items():
                snapshot.save(self.folder / name)
            yield self.folder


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
