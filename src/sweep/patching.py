"""Patches other libraries, and fails if a patch's target is gone.

Python lets an assignment or an override succeed whether or not the library still reads that name.
"""

import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from sweep.errors import SweepError

T = TypeVar("T", bound=type)


def require(owner: Any, name: str) -> Any:
    """Return an attribute of a library's module, class or object."""
    try:
        return getattr(owner, name)
    except AttributeError:
        path = _path(owner)
        library = path.partition(".")[0]
        if library in sys.stdlib_module_names:
            library, version = "Python", platform.python_version()
        else:
            version = getattr(sys.modules.get(library), "__version__", "(unknown version)")
        raise SweepError(
            f"sweep relies on {path}.{name}, but {library} {version} does not have it.\n"
            f"Upgrade sweep, or install the version of {library} that is in its requirements.lock."
        ) from None


def replace(owner: Any, name: str, value: Any) -> None:
    """Set an attribute that exists."""
    require(owner, name)
    setattr(owner, name, value)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute that exists, and put the original back afterwards."""
    original = require(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route a function's calls through `wrapper(wrapped, instance, args, kwargs)`."""
    import wrapt

    require(owner, name)
    wrapt.wrap_function_wrapper(owner, name, wrapper)


@contextmanager
def wrapped(instance: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route one object's calls of a method through `wrapper(method, *args, **kwargs)`, inside."""
    own, method = vars(instance).get(name), require(instance, name)
    setattr(instance, name, wraps(method)(partial(wrapper, method)))
    try:
        yield
    finally:
        setattr(instance, name, own) if own else vars(instance).pop(name, None)


def overrides(subclass: T) -> T:
    """Check that each method and property of a class overrides one of its base class."""
    for name, member in vars(subclass).items():
        if isinstance(member, FunctionType | property | staticmethod):
            require(subclass.__mro__[1], name)
    return subclass


def _path(owner: Any) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    if not isinstance(owner, type):  # its class may be the user's, derived from the library's
        roots = (k for k in reversed(type(owner).__mro__) if not _is_standard(k))
        owner = next(roots, type(owner))
    return f"{owner.__module__}.{owner.__qualname__}"


def _is_standard(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names
