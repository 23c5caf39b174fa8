"""Copies a checkpoint to host memory at one stroke, so that it can be written while training."""

import io
import mmap
import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweep.processes.memory import available

_ALIGNMENT = 64
_LARGE = 16 * 2**20
_HEADROOM = 8  # times its size must be free, as the node's other trials reserve too
_LINUX_ADVICE = (14, 18)  # MADV_HUGEPAGE, and MADV_WIPEONFORK, which Python does not name
# Fresh memory fills up to twenty times as slowly as that which has been touched, so it is kept.
_spare: list[np.ndarray] = []
# A lock for each, by id. Locks are not fair, so under one a snapshot could wait for the others.
_touching: dict[int, threading.Lock] = {}
_made = weakref.WeakValueDictionary[int, np.ndarray]()
_HOLDS_DATA = (torch.Tensor, torch.TypedStorage, torch.UntypedStorage)
_ORIGIN = "sweep_origin"  # of a storage on the host: the device that `torch.save` records for it
torch.serialization.register_package(7, lambda s: getattr(s, _ORIGIN, None), lambda *_: None)


def bytes_held() -> int:
    """Add up the memory of the large snapshots, in use or spare."""
    return sum(len(memory) for memory in list(_made.values()))


def reserve(size: int) -> None:
    """Touch memory for two snapshots of about this size, while training goes on."""
    if size > _LARGE and not _spare:
        count = min(available() // (_HEADROOM * size), 2)
        fresh = [_memory(size) for _ in range(count)]
        _touching.update({id(memory): threading.Lock() for memory in fresh})
        _spare.extend(reversed(fresh))
        threading.Thread(target=_touch, args=(fresh,), daemon=True).start()


def _touch(memories: list[np.ndarray]) -> None:
    for memory in memories:
        for start in range(0, len(memory), _LARGE):
            with _touching[id(memory)]:
                if not any(memory is each for each in list(_spare)):  # a snapshot has taken it
                    break
                memory[start : start + _LARGE : 4096] = 0
        del _touching[id(memory)]


def _memory(size: int) -> np.ndarray:
    if size <= _LARGE:
        return np.empty(size, np.uint8)
    while _spare:  # the last is the one most touched
        if size <= len(memory := _spare.pop()) < 2 * size:
            with _touching.get(id(memory), nullcontext()):
                return memory
    size += size // 50
    if 2 * size > available():  # the kernel can write a file's pages out, and need not kill
        with tempfile.TemporaryFile() as file:
            if sys.platform == "linux":  # or a full disk would be a bus error
                os.posix_fallocate(file.fileno(), 0, size)
            pages = mmap.mmap(file.fileno(), size)
    else:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        for advice in _LINUX_ADVICE if sys.platform == "linux" else ():
            with suppress(OSError):  # a loader's forked workers would keep old copies alive
                pages.madvise(advice)
    memory = np.frombuffer(pages, np.uint8)
    _made[id(memory)] = memory
    return memory


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def load_on_host(source: Path | bytes) -> Any:
    """Load without touching a device. Saving the tensors again records the devices they had."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    return torch.load(file, map_location=_from_device, weights_only=False)


def _from_device(storage: Any, location: str) -> Any:
    setattr(storage, _ORIGIN, location)
    return storage


class Snapshot:
    """What `torch.save` would write now. Raises what pickling the value raises.

    The file puts its tensors on the CPU, so that it loads anywhere, unless it keeps `devices`.
    torch's own stager forgets devices, and overwrites a copy that is still being written.
    """

    def __init__(self, value: Any, *, devices: bool = False) -> None:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(value)
        self._pickled, self._storages = file.getvalue(), {}
        sizes = (-(-each.nbytes() // _ALIGNMENT) * _ALIGNMENT for each in pickler.storages.values())
        starts = [0, *accumulate(sizes)]
        memory = _memory(starts[-1])
        if len(memory) > _LARGE:
            weakref.finalize(self, _spare.append, memory)
        for (key, storage), start in zip(pickler.storages.items(), starts, strict=False):
            copy = torch.from_numpy(memory[start : start + storage.nbytes()]).untyped_storage()
            copy.copy_(storage)
            location = torch.serialization.location_tag(storage) if devices else "cpu"
            self._storages[key] = _from_device(copy, location)

    def save(self, path: Path) -> None:
        torch.save(_Unpickler(self._pickled, self._storages).load(), path)


class Staging:
    """A temporary folder for a checkpoint's files, of which some are snapshots until `write`."""

    def __init__(self, parent: Path | None) -> None:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        self._temporary = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
        self._snapshots: dict[str, Snapshot] = {}
        self.folder = Path(self._temporary.name)

    def add(self, name: str, value: Any, *, devices: bool = False) -> None:
        self._snapshots[name] = Snapshot(value, devices=devices)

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
    """Sets plain tensors' storages aside. Those of any other kind are copied into the pickle."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.storages: dict[object, torch.UntypedStorage] = {}
        self._tensors: dict[int, torch.Tensor] = {}  # held, so that no other gets the same id

    def persistent_id(self, value: Any) -> tuple[Any, ...] | bytes | None:
        if not isinstance(value, _HOLDS_DATA):
            return None
        if not isinstance(value, torch.Tensor):
            return pack(value)  # plain pickling would rebuild it on its device
        if type(value) is not torch.Tensor or value.layout != torch.strided or vars(value):
            return None
        if value.is_quantized or value.is_meta or value.is_nested or not value.numel():
            return None
        if value.is_conj() or value.is_neg():
            return None
        storage = value.untyped_storage()
        key = str(storage.device), storage.data_ptr(), storage.nbytes(), str(value.dtype)
        self.storages[key], self._tensors[id(value)] = storage, value
        view = value.storage_offset(), tuple(value.shape), value.stride()
        return id(value), key, value.dtype, view, value.requires_grad


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, storages: dict[object, torch.UntypedStorage]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._storages = storages
        self._tensors: dict[int, torch.Tensor] = {}

    def persistent_load(self, name: tuple[Any, ...] | bytes) -> Any:
        if isinstance(name, bytes):
            return load_on_host(name)
        identity, key, dtype, view, requires_grad = name
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(self._storages[key], *view)
        return self._tensors.setdefault(identity, tensor.requires_grad_(requires_grad))
