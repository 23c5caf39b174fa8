"""Saves what a run has changed in its objects, and makes the same changes in another process.

Both processes build their objects with the same code, so an object is named by the way to it. Only
changes are saved: data and settings cost nothing, and what an attempt set up for itself is kept.
"""

import io
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from inspect import isroutine
from typing import Any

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

Anchors = Mapping[Address, Any]  # objects that each attempt has, and that are never copied


@dataclass
class Changes:
    pickled: bytes
    tensors: list[Any] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # the names of what could not be saved


class Baseline:
    """The objects of a run as they were before it changed them."""

    def __init__(self, anchors: Callable[[], Anchors], *, copy_arrays: bool = False) -> None:
        self._anchors, self._copy_arrays = anchors, copy_arrays
        self._watched: dict[Address, Watched] = {}
        self._iterators: list[Address] = []
        self._started: dict[Address, dict[Any, Any]] = {}
        self._data: set[Address] = set()
        self._too_big: set[tuple[Address, Any]] = set()
        self._clocks = [clock() for clock in _CLOCKS]
        self._clock_spans: list[tuple[float, float]] = []
        self.max_bytes = MAX_BYTES

    def add(self, roots: Mapping[str, Any], stop: Iterable[Any] = ()) -> set[Address]:
        """Watch all that the roots lead to, in place of earlier roots of these names."""
        self._watched = {a: w for a, w in self._watched.items() if a[0] not in roots}
        self._iterators = [a for a in self._iterators if a[0] not in roots]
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
            elif isinstance(value, Iterator) and not objects.is_service(type(value)):
                self._iterators.append(address)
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

    def has_changed(self) -> bool:
        return any(watched.changed() for watched in self._watched.values())

    def revert(self, only: set[Address] | None = None) -> None:
        for watched in self._select(only).values():
            watched.revert()

    def save(self, extra: Mapping[str, Any], only: set[Address] | None = None) -> Changes:
        """Pickle the changes, and the `extra` values, which may refer to the same objects."""
        names = {id(value): address for address, value in self._references().items()}
        entries = [(("",), key, value) for key, value in extra.items()]
        kept, lost = [], [_describe(address) for address in self._iterators]
        for address, key, value in (*entries, *self._entries(only, lost)):
            try:
                if (address, key) in self._too_big:
                    raise _TooBig
                room = MAX_DATA_BYTES if address in self._data else self.max_bytes
                _Pickler(_Meter(room), names).dump((key, value))
                kept.append((address, key, value))
            except Exception as error:  # an object's own pickling may raise anything
                if isinstance(error, _TooBig):
                    self._too_big.add((address, key))
                lost.append(_describe((*address, key)))
        file = io.BytesIO()
        pickler = _Pickler(file, names)
        pickler.dump(kept)
        return Changes(file.getvalue(), [_alone(tensor) for tensor in pickler.tensors], lost)

    def apply(self, changes: Changes, device: torch.device) -> tuple[dict[str, Any], list[str]]:
        """Make the changes. Return the extra values, and the names of objects that are not here."""
        unpickler = _Unpickler(changes, self._references(), device)
        extra, missing = {}, []
        for address, key, value in unpickler.load():
            if address == ("",):
                extra[key] = value
                continue
            try:
                self._watched[address].write(key, value)
            except Exception:  # the task's code has changed since
                missing.append(_describe((*address, key)))
        return extra, missing

    def _select(self, only: set[Address] | None) -> dict[Address, Watched]:
        return (
            self._watched if only is None else {a: w for a, w in self._watched.items() if a in only}
        )

    def _references(self) -> dict[Address, Any]:
        return {**self._anchors(), **{a: w.target for a, w in self._watched.items()}}

    def _entries(self, only: set[Address] | None, lost: list[str]) -> list[tuple[Any, Any, Any]]:
        entries = []
        for address, watched in self._select(only).items():
            try:
                entries += [(address, *entry) for entry in self._changes(address, watched)]
            except Exception:  # a thread of the task's is changing it
                lost.append(_describe(address))
        return entries

    def _changes(self, address: Address, watched: Watched) -> Iterator[tuple[Any, Any]]:
        started = self._started.get(address, {})
        if isinstance(watched, Array) and watched.is_saved_elsewhere:
            started = {key: value for key, value in started.items() if key is not None}
        keys = dict.fromkeys([*watched.changed(), *started])
        now = watched.read() if keys else {}
        for key in keys:
            value = now.get(key, Gone)
            as_started = key in started and objects.same(value, started[key])
            if not (objects.is_service(type(value)) or (as_started and self._is_local(value))):
                yield key, value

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
        if objects.is_service(type(value)) and type(value).__module__ != "logging":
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


def _alone(tensor: Any) -> Any:
    """Cut a tensor from its graph, and from a larger one of which it is a view."""
    tensor = tensor if tensor.is_leaf else tensor.detach()
    if tensor.layout == torch.strided and tensor.untyped_storage().nbytes() > 2 * tensor.nbytes:
        return tensor if tensor.requires_grad else tensor.clone()
    return tensor


def _describe(address: Iterable[Any]) -> str:
    return ".".join(str(p) for p in address if p not in (None, "", *private.MODULE_TABLES))
