"""Turns what a loop of the user's own logs into reports."""

import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from inspect import signature
from typing import Any

from sweep.trial.metrics import plain_numbers
from sweep.trial.session import Offer, Session, Write, active_session, current_trial

Method = Callable[..., Any]
Row = tuple[Mapping[str, Any], Any]  # values by name, and the logger's own step
Reader = Callable[[dict[str, Any]], Row]  # takes a call's arguments by name
_POSITION = "position.json"


class Logs:
    """Reports each call that carries the sweep's metric, with what came before at the same step.

    A tracker often gets one value a call, so its report waits for the sweep's other metrics too.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._pid = session, os.getpid()
        self._models: dict[int, weakref.ref[Any]] = {}
        self._step: Any = None
        self._row: dict[str, Any] = {}
        self._inside = threading.local()
        self._calls = 0
        self._late = set(session.needed) - set(session.meter.names)  # may follow the metric
        self._held: tuple[str, dict[str, float], int | None] | None = None  # a report that waits

    def keep(self, model: Any) -> None:
        """Have checkpoints hold this model's weights, for as long as it lives."""
        self._models[id(model)] = weakref.ref(model)

    @contextmanager
    def hearing(self, source: str, values: Mapping[str, Any], step: Any) -> Iterator[None]:
        """Hear the call that runs inside. Those that it makes itself are the same call."""
        outermost = not getattr(self._inside, "now", False)
        self._inside.now = True
        try:
            yield
        finally:
            self._inside.now = not outermost
        if outermost and os.getpid() == self._pid and isinstance(values, Mapping):
            self._hear(source, plain_numbers(values, None, "."), _whole(step))

    def _hear(self, source: str, values: Mapping[str, float | None], step: int | None) -> None:
        session = self._session
        numbers = {name: float("nan") if x is None else x for name, x in values.items()}
        reporting = session.fit is None and session.source in (source, None)
        if self._held and reporting and session.awaited in numbers:  # the rest has not come
            self._late &= self._held[1].keys()
            overheard, session.overheard = session.overheard, {}
            self._report(*self._held)
            session.overheard = overheard
        same = step is not None and step == self._step
        self._step, self._row = step, (self._row if same else {}) | numbers
        session.overheard |= numbers
        if session.awaited in numbers and session.fit is None and session.claim(source):
            self._held = source, dict(self._row), step
        elif self._held and reporting:
            self._held[1].update({name: numbers[name] for name in self._late & numbers.keys()})
        elif reporting:
            self._late -= numbers.keys()
        if self._held and (self._models or self._late <= self._held[1].keys()):
            self._report(*self._held)

    def _report(self, source: str, row: Mapping[str, float], step: int | None) -> None:
        session, self._held = self._session, None
        self._calls += 1
        if self._is_repeat(step):
            session.overheard = {}
            return
        session.unfaithful = "its loop would start again"
        models = [model for each in self._models.values() if (model := each()) is not None]
        session.report(row, self._offer(models, step) if models else None, source=source)

    def _is_repeat(self, step: int | None) -> bool:
        """Say whether a loop that has started again is still before its checkpoint."""
        trial = self._session.trial
        if not trial.checkpoint or self._calls > trial.step:
            return False
        return step is None or self._resumed_step is None or step <= self._resumed_step

    @cached_property
    def _resumed_step(self) -> int | None:
        """The logger's own step at the checkpoint that the trial resumes from."""
        folder = self._session.trial.checkpoint
        if not folder or not (folder / _POSITION).exists():
            return None
        return _whole(json.loads((folder / _POSITION).read_text()))

    def _offer(self, models: list[Any], step: int | None) -> Offer:
        from sweep.trial.snapshot import Staging

        def take() -> Write | None:
            if self._session.trial.rank:
                return None
            staged = Staging(self._session.scratch)
            (staged.folder / _POSITION).write_text(json.dumps(step))
            for index, model in enumerate(models):
                if len(models) == 1 and hasattr(model, "save_pretrained"):
                    model.save_pretrained(staged.folder)
                else:
                    staged.add(f"model-{index}.pt" if index else "model.pt", model.state_dict())
            return staged.write

        return Offer(take, sum(4 * p.numel() for model in models for p in model.parameters()))


def current_logs() -> Logs | None:
    session = active_session()
    return session.part(Logs) if session else None


def hearing(
    source: str, read: Reader, every_rank: bool = False, names: Sequence[str] = ()
) -> Method:
    """Build a wrapper that hears a method's calls: rank 0's, as most scripts log on no other.

    `names` are those of its first parameters, where a decorator hides them.
    """

    def wrapper(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        if not (logs := current_logs()) or (current_trial().rank and not every_rank):
            return wrapped(*args, **kwargs)
        given = signature(wrapped).bind(*args, **kwargs).arguments
        with logs.hearing(source, *read(given | dict(zip(names, args, strict=False)) | kwargs)):
            return wrapped(*args, **kwargs)

    return wrapper


def mapping_in(name: str) -> Reader:
    """Build a reader for a method that takes the values, under this name, and a `step`."""
    return lambda given: (given.get(name, {}), given.get("step"))


def _whole(step: Any) -> int | None:
    try:
        return int(step)
    except (TypeError, ValueError):
        return None
