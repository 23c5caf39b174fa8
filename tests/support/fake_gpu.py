"""Plays CUDA devices on the CPU. As on real ones, an operation that mixes devices fails.

A tensor's device is a mark on its storage, so views share it, and `torch.save` records it. Only the
thread that entered `fake_gpus` sees the marks, and autograd's own code sees none.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device, _pytree

CPU = torch.device("cpu")
_MAY_MIX = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "backward"}
_MAY_MIX |= {"__set__", "module_load", "_foreach_copy_"}
_playing = []


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        plain = tensor.layout == torch.strided and not tensor.is_meta
        return tensor.untyped_storage() if plain else SimpleNamespace()


def _place_of(storage):
    return getattr(storage, "fake_device", CPU)


def _tensors(value):
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _tag(storage):
    return str(storage.fake_device) if hasattr(storage, "fake_device") else None


def _restore(storage, location):
    if _playing and location.startswith("cuda"):
        storage.fake_device = _playing[-1].open(location)
        return storage
    return None


torch.serialization.register_package(1, _tag, _restore)


class FakeGpus(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.current = 0
        self.opened = set()  # the indices of the devices that would hold a context

    def open(self, name):
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
        if device.type != "cuda":
            return device
        index = self.current if device.index is None else device.index
        self.opened.add(index)
        return torch.device("cuda", index)

    def set_device(self, name):
        self.current = self.open(name).index

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, *args)
        if name in ("to", "cuda", "cpu"):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        inputs = [(_place_of(_storage(t)), t) for t in _tensors((args, kwargs))]
        target = next((device for device, _ in inputs if device != CPU), CPU)
        if name in ("numpy", "__array__", "set_state") and target != CPU:
            raise TypeError(f"{name} needs a tensor on the CPU, not on {target}")
        if name not in _MAY_MIX and any(d != target and (d != CPU or t.ndim) for d, t in inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE
        if (
            kwargs.get("device") is not None
            and (asked := self.open(kwargs["device"])).type != "meta"
        ):
            if name == "as_tensor" and inputs:
                return self._move("to", args[0], device=asked, dtype=kwargs.get("dtype"))
            target, kwargs["device"] = asked, CPU
        result = func(*args, **kwargs)
        return self._mark(result, target, but=[_storage(t) for _, t in inputs])

    def _attribute(self, getter, tensor, *rest):
        device, name = _place_of(_storage(tensor)), getattr(getter.__self__, "__name__", "")
        played = {"device": device, "is_cuda": True, "is_cpu": False}
        if device != CPU and name in played:
            return played[name]
        return self._mark(getter(tensor, *rest), device)  # such as its gradient

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        here, dtype, layout = _place_of(_storage(tensor)), None, None
        if name != "to":
            device = name
        elif args and isinstance(args[0], torch.Tensor):
            device, dtype = _place_of(_storage(args[0])), args[0].dtype
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = here if device is None else self.open(device)
        options = {"copy": copy or there != here, "memory_format": layout or torch.preserve_format}
        return self._mark(
            tensor.to(CPU if there.type == "cuda" else there, dtype, **options), there
        )

    def _mark(self, result, device, but=()):
        for storage in map(_storage, _tensors(result)) if device.type == "cuda" else ():
            if not any(storage is other for other in but):
                storage.fake_device = device
        return result


def _answering(answers):
    return {name: partial(lambda it, *_, **__: it, answer) for name, answer in answers.items()}


@contextmanager
def fake_gpus(count=1):
    """Give this thread `count` GPUs. They draw from the CPU's random generator."""
    gpus = FakeGpus()

    def set_rng_state(state, device=None):
        if state.is_cuda:
            raise TypeError("RNG state must be a torch.ByteTensor")

    answers = {
        "is_available": True,
        "device_count": count,
        "get_device_capability": (7, 0),
        "get_rng_state": torch.zeros(8, dtype=torch.uint8),
        "is_current_stream_capturing": False,
        "synchronize": None,
        "Stream": None,
        "stream": nullcontext(),
    }
    played = _answering(answers)
    played |= {"set_device": gpus.set_device, "current_device": lambda: gpus.current}
    played |= {"set_rng_state": set_rng_state}
    with ExitStack() as stack:
        for module in (torch.cuda, torch.cuda.random):
            known = {name: each for name, each in played.items() if hasattr(module, name)}
            stack.enter_context(mock.patch.multiple(module, **known))
        stream = SimpleNamespace(is_capturing=bool)
        accelerator = {"current_accelerator": torch.device("cuda"), "current_stream": stream}
        stack.enter_context(mock.patch.multiple(torch.accelerator, **_answering(accelerator)))
        _playing.append(gpus)
        stack.callback(_playing.pop)
        yield stack.enter_context(gpus)
