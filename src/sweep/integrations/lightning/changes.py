"""Saves what a run has changed in its objects, and makes the same changes in another process.

Both processes build their objects with the same code, so an object is named by the way to it. Only
changes are saved: data and settings cost nothing, and what an attempt set up for itself is kept.

An object is restored whole or left alone. If one of its changes cannot be saved, none is, and they
count as lost unless the object has merely opened something on first use.
"""

import io
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from inspect import GEN_CREATED, getgeneratorstate, isgenerator, isroutine
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import torch

from sweep.integrations.lightning import objects, private
from sweep.integrations.lightning.objects import Address, Array, Gone, Watched

MAX_OBJECTS = 200_000
MAX_BYTES = 64 * 2**20  # of one value
MAX_DATA_BYTES = 16 * 2**20  # of one in a data set, where more is likely a cache
MAX_DATA_ITEMS = 200  # a longer container there is watched, but its items are not
SAMPLED_VALUES = 2**22  # of all arrays together
_CLOCKS = (time.time, time.monotonic, time.perf_counter)
_EXTRA: Address = ("",)  # of values that belong to no watched object

Anchors = Mapping[Address, Any]  # objects that each attempt has, and that are never copied


@dataclass
class Changes:
    pickled: bytes
    tensors: list[Any] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # the names of what could not be saved


def loss(ranks: Iterable[Changes]) -> str | None:
    """Say what a resume from these changes would lack, if anything."""
    return next((f"{name} cannot be restored" for each in ranks for name in each.lost), None)


class _Change(NamedTuple):
    address: Address
    key: Any
    value: Any


class Baseline:
    """The objects of a run as they were before it changed them."""

    def __init__(self, anchors: Callable[[], Anchors], *, copy_arrays: bool = False) -> None:
        self._anchors, self._copy_arrays = anchors, copy_arrays
        self._watched: dict[Address, Watched] = {}
        self._iterators: dict[Address, Any] = {}
        self._started: dict[Address, dict[Any, Any]] = {}
        self._data: set[Address] = set()
        self._too_big: set[tuple[Address, Any]] = set()
        self._opened_at_start: set[tuple[Address, Any]] = set()
        self._set_on_first_use: set[object] = set()  # see `_field`
        self._clocks = [clock() for clock in _CLOCKS]
        self._clock_spans: list[tuple[float, float]] = []
        self.max_bytes = MAX_BYTES

    def add(self, roots: Mapping[str, Any], stop: Iterable[Any] = ()) -> set[Address]:
        """Watch all that the roots lead to, in place of earlier roots of these names."""
        self._watched = {a: w for a, w in self._watched.items() if a[0] not in roots}
        self._iterators = {a: i for a, i in self._iterators.items() if a[0] not in roots}
        known = {id(watched.target): address for address, watched in self._watched.items()}
        seen = {id(value): value for value in (*self._anchors().values(), *stop)}
        queue: deque[tuple[Address, Any, bool]] = deque(((n,), v, False) for n, v in roots.items())
        reached: set[Address] = set()
        while queue and len(reached) < MAX_OBJECTS:
            address, value, is_data = queue.popleft()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            address = known.get(id(value), address)
            is_data = is_data or objects.holds_data(type(value))
            children = self._visit(address, value)
            if address in self._watched:
                reached.add(address)
            if is_data:
                self._data.add(address)
            if not is_data or len(children) <= MAX_DATA_ITEMS:
                queue.extend(((*address, key), child, is_data) for key, child in children)
        new = (self._watched[address] for address in reached.difference(known.values()))
        arrays = [watched for watched in new if isinstance(watched, Array)]
        for array in arrays:
            array.sample(max(256, SAMPLED_VALUES // len(arrays)), copy=self._copy_arrays)
        return reached

    def _visit(self, address: Address, value: Any) -> list[tuple[Any, Any]]:
        """Watch one object, and list those that it holds."""
        with suppress(Exception):  # a proxy may raise at any look
            if watched := self._watched.get(address) or objects.watch(value):
                self._watched[address] = watched
            elif isinstance(value, Iterator) and not objects.is_handle(type(value)):
                self._iterators[address] = value
            children = watched.children() if watched else objects.parts(value)
            return [
                (k, v)
                for k, v in children
                if isinstance(k, str | int) and type(v) not in objects.PLAIN
            ]
        return []

    def add_whole(self, roots: Mapping[str, Any], stop: Iterable[Any]) -> None:
        """Watch objects that a resume builds from other values, so that all of them is saved."""
        for address in self.add(roots, stop):
            if address[0] in roots:
                self._started[address] = self._watched[address].read()

    def leave_out(self, tensors: Iterable[Any]) -> None:
        """Name the tensors whose values something else saves."""
        saved = {id(tensor) for tensor in tensors}
        for watched in self._watched.values():
            if isinstance(watched, Array):
                watched.is_saved_elsewhere = id(watched.target) in saved

    def mark_started(self) -> None:
        """Note what the starting hooks changed. A resume runs them again, so it is always saved."""
        self._clock_spans = list(zip(self._clocks, (clock() for clock in _CLOCKS), strict=True))
        for address, watched in self._watched.items():
            with suppress(Exception):  # `save` meets it too, and names the object
                for key in watched.changed():
                    self._started.setdefault(address, {})[key] = watched.read().get(key, Gone)
        names = self._names()
        for address, values in self._started.items():
            for key, value in values.items():
                if self._can_save(_Change(address, key, value), names):
                    continue
                on_first_use = self._field(address, key) in self._set_on_first_use
                if not on_first_use and (address, key) not in self._too_big:
                    # Each attempt opens its own, so only later changes inside it are saved.
                    self._opened_at_start.add((address, key))
                    self.add({_describe((*address, key)): value})

    @contextmanager
    def first_use(self, only: set[Address] | None = None) -> Iterator[None]:
        """Note what changes inside, where the objects are used for the first time."""
        before = {change[:2] for change in self._changes(only, [])}
        yield
        after = {change[:2] for change in self._changes(only, [])}
        self._set_on_first_use |= {self._field(*each) for each in after - before}

    def revert(self, only: set[Address] | None = None) -> None:
        for watched in self._select(only).values():
            watched.revert()

    def save(self, extra: Mapping[str, Any], only: set[Address] | None = None) -> Changes:
        """Pickle the changes, and the `extra` values, which may refer to the same objects."""
        names = self._names()
        lost = [_describe(a) for a, each in self._iterators.items() if _may_have_advanced(each)]
        changes = [_Change(_EXTRA, *item) for item in extra.items()] + self._changes(only, lost)
        refused = {c[:2] for c in changes if not self._can_save(c, names)}
        alone = self._left_alone(changes, refused) if refused else set()
        kept = []
        for change in changes:
            is_random = isinstance(self._watched.get(change.address), objects.RandomGenerator)
            if not alone or is_random or self._namespace(change.address) not in alone:
                kept.append(tuple(change))
            elif change[:2] in refused and not self._is_reopened(change):
                lost.insert(0, _describe((*change.address, change.key)))
            elif change[:2] not in refused and not self._comes_with_opening(change):
                lost.append(_describe((*change.address, change.key)))
        file = io.BytesIO()
        pickler = _Pickler(file, names)
        pickler.dump(kept)
        return Changes(file.getvalue(), [_detached(tensor) for tensor in pickler.tensors], lost)

    def apply(self, changes: Changes, device: torch.device, strict: bool = True) -> dict[str, Any]:
        """Make the changes, and return the extra values. If `strict`, every object must exist."""
        extra = {}
        for address, key, value in _Unpickler(changes, self._references(), device).load():
            if address == _EXTRA:
                extra[key] = value
            elif address in self._watched:
                self._watched[address].write(key, value)
            elif strict:
                raise LookupError(f"{_describe(address)} is not there")
        return extra

    def _can_save(self, change: _Change, names: Mapping[int, Address]) -> bool:
        if change[:2] in self._too_big:
            return False
        try:
            room = MAX_DATA_BYTES if change.address in self._data else self.max_bytes
            _Pickler(_Meter(room), names).dump(change[1:])
        except Exception as error:  # an object's own pickling may raise anything
            if isinstance(error, _TooBig):
                self._too_big.add(change[:2])
            return False
        return True

    def _left_alone(self, changes: list[_Change], refused: set[tuple[Address, Any]]) -> set[int]:
        """Give the namespaces that hold a refused value, and those above that flag it as open."""
        flagged = {self._namespace(c.address) for c in changes if self._looks_like_opening(c)}
        alone = set()
        for address, _ in refused:
            above = [address[:length] for length in range(1, len(address))]
            if address in self._data:  # a data set opens its own files
                above = [each for each in above[1:] if each in self._data]
            alone |= {self._namespace(address)} | (flagged & {*map(self._namespace, above)})
        return alone

    def _is_reopened(self, change: _Change) -> bool:
        """Whether a value that cannot be saved is a handle, or a data set's cache."""
        if self._is_set_by_loading(change) and not isinstance(change.value, Iterator):
            return True
        return change[:2] not in self._too_big and objects.holds_only_handles(change.value)

    def _comes_with_opening(self, change: _Change) -> bool:
        """Whether opening again redoes a change. A flag of the model itself may mean anything."""
        return self._looks_like_opening(change) and len(self._owner(change.address)) > 1

    def _looks_like_opening(self, change: _Change) -> bool:
        address, key, value = change
        if address == _EXTRA:
            return False
        if type(value) is int and value == os.getpid():
            return True
        watched = self._watched[address]
        default = getattr(type(watched.target), key, Gone) if watched.has_attributes else Gone
        was_unset = objects.is_unset(watched.first.get(key, default))
        return was_unset and (value is True or self._is_set_by_loading(change))

    def _is_set_by_loading(self, change: _Change) -> bool:
        return change.address in self._data and self._field(*change[:2]) in self._set_on_first_use

    def _owner(self, address: Address) -> Address:
        """Find the object that a container or an array is a part of."""
        while len(address) > 1 and not getattr(self._watched.get(address), "has_attributes", False):
            address = address[:-1]
        return address

    def _owner_object(self, address: Address) -> Any:
        return getattr(self._watched.get(self._owner(address)), "target", None)

    def _namespace(self, address: Address) -> int:
        """Identify what is restored as one: an object and its containers, or a file's globals."""
        owner = self._owner_object(address)
        return id(owner.__globals__ if type(owner) is FunctionType else owner)

    def _field(self, address: Address, key: Any) -> object:
        """Name a place in the same way for all objects of a class."""
        return type(self._owner_object(address)), address[len(self._owner(address)) :], key

    def _names(self) -> dict[int, Address]:
        return {id(value): address for address, value in self._references().items()}

    def _select(self, only: set[Address] | None) -> dict[Address, Watched]:
        return (
            self._watched if only is None else {a: w for a, w in self._watched.items() if a in only}
        )

    def _references(self) -> dict[Address, Any]:
        return {**self._anchors(), **{a: w.target for a, w in self._watched.items()}}

    def _changes(self, only: set[Address] | None, lost: list[str]) -> list[_Change]:
        changes = []
        for address, watched in self._select(only).items():
            try:
                changes += list(self._changes_of(address, watched))
            except Exception:  # a thread of the task's is changing it
                lost.append(_describe(address))
        return changes

    def _changes_of(self, address: Address, watched: Watched) -> Iterator[_Change]:
        started = self._started.get(address, {})
        if isinstance(watched, Array) and watched.is_saved_elsewhere:
            started = {key: value for key, value in started.items() if key is not None}
        keys = dict.fromkeys([*watched.changed(), *started])
        now = watched.read() if keys else {}
        for key in keys:
            value = now.get(key, Gone)
            if (address, key) in self._opened_at_start:
                same = objects.same_items if key is None else objects.same
                if same(value, started[key]):
                    continue
            if not (key in started and objects.same(value, started[key]) and self._is_local(value)):
                yield _Change(address, key, value)

    def _is_local(self, value: Any) -> bool:
        """Whether a value that a starting hook set may hold for this attempt alone."""
        if isinstance(value, float):
            return any(start <= value <= end for start, end in self._clock_spans)
        return isinstance(value, str | os.PathLike | datetime) or isroutine(value)


class _TooBig(Exception):
    pass


class _Meter:
    """A file that only counts."""

    def __init__(self, room: int) -> None:
        self.room = room

    def write(self, data: Any) -> None:
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            raise _TooBig


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, names: Mapping[int, Address]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._file, self._names = file, names
        self._indices: dict[int, int] = {}
        self.tensors: list[Any] = []

    def persistent_id(self, value: Any) -> Any:
        if address := self._names.get(id(value)):
            return address
        if isinstance(value, torch.Tensor):
            if id(value) not in self._indices:
                self._indices[id(value)] = len(self.tensors)
                self.tensors.append(value)
                if isinstance(self._file, _Meter):
                    self._file.room -= value.numel() * value.element_size()
            return self._indices[id(value)]
        if isinstance(value, torch.device) and value.type == "cuda":
            return "device"
        if objects.is_handle(type(value)) and type(value).__module__ != "logging":
            raise pickle.PicklingError(f"{type(value)} belongs to this process")
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, changes: Changes, references: Anchors, device: torch.device) -> None:
        super().__init__(io.BytesIO(changes.pickled))
        self._tensors, self._references, self._device = changes.tensors, references, device

    def persistent_load(self, name: Any) -> Any:
        if isinstance(name, int):
            return self._tensors[name]
        if name == "device":
            return self._device
        if name not in self._references:
            raise pickle.UnpicklingError(f"{_describe(name)} is not there")
        return self._references[name]


def _may_have_advanced(iterator: Any) -> bool:
    return not (isgenerator(iterator) and getgeneratorstate(iterator) == GEN_CREATED)


def _detached(tensor: Any) -> Any:
    """Cut a tensor from its graph, and from a larger one of which it is a view."""
    tensor = tensor if tensor.is_leaf else tensor.detach()
    if tensor.layout == torch.strided and tensor.untyped_storage().nbytes() > 2 * tensor.nbytes:
        return tensor if tensor.requires_grad else tensor.clone()
    return tensor


def _describe(address: Iterable[Any]) -> str:
    return ".".join(str(p) for p in address if p not in (None, "", *private.MODULE_TABLES))
