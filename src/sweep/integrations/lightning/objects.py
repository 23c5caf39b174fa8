"""Finds the mutable objects that a run can reach, and tells what has changed in each."""

import os
import random
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import IOBase
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy
import torch

from sweep.integrations.lightning import private

Address = tuple[str | int, ...]  # the names and indices that lead to an object

MAX_ITEMS = 5000  # a longer container is data: it is watched, but its items are not
PLAIN = (bool, int, float, complex, str, bytes, type(None))
_GENERATORS = (torch.Generator, random.Random, numpy.random.RandomState, numpy.random.BitGenerator)
# Packages whose objects are handles: files, connections, locks and the like, which cannot be saved.
_HANDLE_PACKAGES = {
    *("_thread", "threading", "queue", "socket", "ssl", "subprocess", "multiprocessing"),
    *("concurrent", "logging", "tempfile", "sqlite3", "mmap", "h5py", "lmdb", "fsspec", "filelock"),
    *("tqdm", "rich", "matplotlib", "wandb", "mlflow", "comet_ml", "neptune", "clearml", "aim"),
    *("tensorboard", "tensorboardX", "botocore", "boto3", "requests", "urllib3", "psutil", "ray"),
}
_HANDLE_CLASSES = {"Logger", "SummaryWriter", "RemovableHandle", "Profiler", "profile"}
# Their objects are not looked into, unless they are of the classes below.
_CLOSED = {"torch", "numpy", "pandas", "pyarrow", "hydra", "lightning", "pytorch_lightning"}
_DATA_CLASSES = {"Dataset", "Sampler", "DataLoader", "LightningDataModule"}
_OPEN_CLASSES = {
    *("Module", "Optimizer", "LRScheduler", "GradScaler", "Callback"),
    *("Namespace", "SimpleNamespace", *_DATA_CLASSES),
}
_by_class: Callable[[Callable[..., Any]], Callable[[type], Any]] = cache


class Gone:
    """The value of an attribute or key that was deleted."""


class Watched:
    """An object's entries as they were at first. Subclasses read and write one kind of object."""

    has_attributes = False  # otherwise it counts as a part of the object that holds it

    def __init__(self, target: Any) -> None:
        self.target = target
        self.first = self.read()

    def read(self) -> dict[Any, Any]:
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def children(self) -> Iterator[tuple[Any, Any]]:
        yield from self.first.items()

    def changed(self) -> list[Any]:
        """List the keys whose values are not the first ones."""
        now, first = self.read(), self.first
        return [k for k in {**first, **now} if not same(now.get(k, Gone), first.get(k, Gone))]

    def revert(self) -> None:
        for key in self.changed():
            self.write(key, self.first.get(key, Gone))


class _Attributes(Watched):
    has_attributes = True

    def read(self) -> dict[Any, Any]:
        slots = {name: getattr(self.target, name, Gone) for name in _slots(type(self.target))}
        return private.own_attributes({**getattr(self.target, "__dict__", {})} | slots)

    def write(self, key: Any, value: Any) -> None:
        if key in _slots(type(self.target)):
            object.__setattr__(self.target, key, value)
        else:
            _put(vars(self.target), key, value)

    def children(self) -> Iterator[tuple[Any, Any]]:
        yield from self.first.items()
        yield "__class__", type(self.target)


class _Class(Watched):
    has_attributes = True

    def read(self) -> dict[Any, Any]:
        items = vars(self.target).items()
        return {k: v for k, v in items if not k.startswith("__") or isinstance(v, FunctionType)}

    def write(self, key: Any, value: Any) -> None:
        delattr(self.target, key) if value is Gone else setattr(self.target, key, value)

    def children(self) -> Iterator[tuple[Any, Any]]:
        yield from self.first.items()
        yield "__bases__", self.target.__bases__


class _Function(Watched):
    """The global and enclosed variables that a function names."""

    has_attributes = True

    def _cells(self) -> dict[str, Any]:
        names = self.target.__code__.co_freevars
        return dict(zip(names, self.target.__closure__ or (), strict=True))

    def read(self) -> dict[Any, Any]:
        scope = self.target.__globals__
        values = {name: scope[name] for name in _names(self.target.__code__) if name in scope}
        for name, cell in self._cells().items():
            with suppress(ValueError):  # not assigned yet
                values[name] = cell.cell_contents
        return values

    def write(self, key: Any, value: Any) -> None:
        if cell := self._cells().get(key):
            cell.cell_contents = None if value is Gone else value
        else:
            _put(self.target.__globals__, key, value)


class _Keys(Watched):
    def read(self) -> dict[Any, Any]:
        return dict(self.target)

    def write(self, key: Any, value: Any) -> None:
        _put(self.target, key, value)


class _Items(Watched):
    """A container that is saved whole."""

    def read(self) -> dict[Any, Any]:
        return {None: (dict if isinstance(self.target, dict) else list)(self.target)}

    def write(self, key: Any, value: Any) -> None:
        self.target.clear()
        (self.target.update if hasattr(self.target, "update") else self.target.extend)(value)

    def children(self) -> Iterator[tuple[Any, Any]]:
        items = self.first[None]
        if len(items) <= MAX_ITEMS and not isinstance(self.target, set):
            yield from items.items() if isinstance(items, dict) else enumerate(items)

    def changed(self) -> list[Any]:
        return [] if same_items(self.target, self.first[None]) else [None]


class RandomGenerator(Watched):
    def read(self) -> dict[Any, Any]:
        if isinstance(self.target, numpy.random.BitGenerator):
            return {None: self.target.state}
        return {None: (getattr(self.target, "get_state", None) or self.target.getstate)()}

    def write(self, key: Any, value: Any) -> None:
        if isinstance(self.target, numpy.random.BitGenerator):
            self.target.state = value
        else:
            (getattr(self.target, "set_state", None) or self.target.setstate)(value)

    def children(self) -> Iterator[tuple[Any, Any]]:
        yield from ()

    def changed(self) -> list[Any]:
        return [None]  # small, and its seed may have come from the clock


class _Table(Watched):
    """A pandas DataFrame or Series."""

    def __init__(self, target: Any) -> None:
        self.target, self.first = target, {}
        self._digest = self._look()

    def _look(self) -> Any:
        rows = self.target.iloc[:: len(self.target) // 10_000 + 1]
        with suppress(TypeError):  # lists in its cells
            return self.target.shape, sys.modules["pandas"].util.hash_pandas_object(rows).sum()
        return self.target.shape

    def read(self) -> dict[Any, Any]:
        return {None: self.target.copy(deep=False)}

    def write(self, key: Any, value: Any) -> None:
        if value is not Gone:
            vars(self.target).update(vars(value))

    def changed(self) -> list[Any]:
        return [] if self._look() == self._digest else [None]


class Array(Watched):
    """A tensor or a numpy array. A change is seen by its version, or in a sample of its values."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.first = {"requires_grad": getattr(target, "requires_grad", False)}
        self.is_saved_elsewhere = False

    def sample(self, size: int, *, copy: bool) -> None:
        self._size = size
        self._digest = self._look()
        if copy and not self.first["requires_grad"] and self.target.nbytes <= 2**20:
            values = self.read()[None]
            self.first[None] = values.clone() if torch.is_tensor(values) else values.copy()

    def _look(self) -> Any:
        return private.tensor_version(self.target), digest(self.target, self._size)

    def read(self) -> dict[Any, Any]:
        if torch.is_tensor(self.target):
            return {None: self.target.detach(), "requires_grad": self.target.requires_grad}
        return {None: self.target.view()}

    def write(self, key: Any, value: Any) -> None:
        if value is Gone:
            return
        if key == "requires_grad":
            self.target.requires_grad_(value)
        elif not torch.is_tensor(self.target):
            self.target[...] = value
        elif self.target.shape == value.shape and not self.target.is_inference():
            self.target.detach().copy_(value)
        else:
            self.target.data = value.to(self.target.device)

    def children(self) -> Iterator[tuple[Any, Any]]:
        yield from ()

    def changed(self) -> list[Any]:
        keys: list[Any] = [] if self.is_saved_elsewhere or self._look() == self._digest else [None]
        if getattr(self.target, "requires_grad", False) != self.first["requires_grad"]:
            keys.append("requires_grad")
        return keys


def watch(value: Any) -> Watched | None:
    """Start watching an object, if it is of a kind that a run can change and we can restore."""
    kind = _watcher(type(value))
    if kind is _Class and not _is_users(getattr(sys.modules.get(value.__module__), "__file__", "")):
        return None
    if kind is _Function and not _is_users(value.__code__.co_filename):
        return None
    if kind in (_Class, _Function) and _is_ours(value.__module__ or ""):
        return None
    if kind is _Keys and not 0 < len(value) <= 100:
        kind = _Items
    return kind(value) if kind else None


def parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what an immutable object holds."""
    if isinstance(value, tuple) and len(value) <= MAX_ITEMS:
        yield from enumerate(value)
    elif isinstance(value, MethodType):
        yield from (("__self__", value.__self__), ("__func__", value.__func__))
    elif isinstance(value, partial):
        yield from (("func", value.func), ("args", value.args), ("keywords", value.keywords))
    elif isinstance(value, numpy.random.Generator):
        yield "bit_generator", value.bit_generator


def same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in PLAIN and a == b)


def same_items(a: Any, b: Any) -> bool:
    equal = len(a) == len(b) and all(map(is_, a, b))
    return equal and (not isinstance(a, dict) or all(map(is_, a.values(), b.values())))


def is_unset(value: Any) -> bool:
    """Whether this is what an attribute holds before its first use."""
    if isinstance(value, dict | list | tuple | set):
        return all(item is None for item in (value.values() if isinstance(value, dict) else value))
    return value is None or value is False or value is Gone


def holds_only_handles(value: Any, depth: int = 3) -> bool:
    """Whether this is a handle, or handles in containers and in objects that add only names."""
    if value is None or is_handle(type(value)):
        return True
    if isinstance(value, dict | list | tuple):
        items = list(value.values() if isinstance(value, dict) else value)
    elif attributes := getattr(value, "__dict__", None):
        items = [v for v in attributes.values() if not isinstance(v, str | bool | os.PathLike)]
    else:
        return False
    return depth > 0 and all(holds_only_handles(item, depth - 1) for item in items)


def digest(array: Any, size: int, *, as_float: bool = False) -> int:
    """Hash about `size` values of an array, equally on any device. 0 if they cannot be read."""
    try:
        flat = (array.detach() if torch.is_tensor(array) else array).squeeze()
        if flat.ndim:  # by rows first, since flattening copies an array that is not contiguous
            flat = flat[:: max(1, len(flat) // size) | 1]
        flat = flat.reshape(-1)
        flat = flat[:: max(1, len(flat) // size) | 1]
        if torch.is_tensor(flat):
            flat = flat.float() if as_float and flat.is_floating_point() else flat
            flat = flat.cpu().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
        return zlib.crc32(repr(flat.tolist()).encode() if flat.dtype == object else flat.tobytes())
    except (RuntimeError, ValueError, TypeError):  # sparse, lazy, or on the meta device
        return 0


@_by_class
def holds_data(kind: type) -> bool:
    return any(base.__name__ in _DATA_CLASSES for base in kind.__mro__)


@_by_class
def is_handle(kind: type) -> bool:
    """Whether objects of this class are files, connections, threads or the like."""
    return issubclass(kind, IOBase) or any(
        _package(base) in _HANDLE_PACKAGES
        or (base.__name__ in _HANDLE_CLASSES and _package(base) in _CLOSED)
        for base in kind.__mro__
    )


@_by_class
def _watcher(kind: type) -> type[Watched] | None:
    if issubclass(kind, (*PLAIN, tuple, ModuleType, random.SystemRandom, numpy.memmap)):
        return None
    for kinds, watcher in (
        ((torch.Tensor, numpy.ndarray), Array),
        (_GENERATORS, RandomGenerator),
        (dict, _Keys),
        ((list, deque, set), _Items),
        (FunctionType, _Function),
        (type, _Class),
    ):
        if issubclass(kind, kinds):
            return watcher
    if _package(kind) == "pandas" and kind.__name__ in ("DataFrame", "Series"):
        return _Table
    if is_handle(kind) or _is_ours(kind.__module__):
        return None
    library = _package(kind) in _CLOSED or (
        _package(kind) in sys.stdlib_module_names and _package(kind) != "__main__"
    )
    if library and not any(base.__name__ in _OPEN_CLASSES for base in kind.__mro__):
        return None
    return _Attributes


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_ours(module: str) -> bool:
    return str(module).startswith("sweep.") and not module.startswith("sweep.experiments")


@cache
def _is_users(file: str | None) -> bool:
    libraries = (sysconfig.get_path("stdlib"), "<frozen")
    return bool(file) and "-packages/" not in str(file) and not str(file).startswith(libraries)


@_by_class
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for k in kind.__mro__ if "__slots__" in vars(k) for item in vars(k).items())
    return tuple(k for k, v in members if type(v).__name__ == "member_descriptor" and k[:2] != "__")


@cache
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return (*code.co_names, *inner)


def _put(mapping: Any, key: Any, value: Any) -> None:
    if value is Gone:
        mapping.pop(key, None)
    elif type(value) is torch.Tensor and getattr(mapping.get(key), "is_cuda", False) is True:
        mapping[key] = value.to(mapping[key].device)  # the last attempt may have had no GPU
    else:
        mapping[key] = value
