"""Turns what a loop of the user's own logs into reports."""

import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from sweep.integrations.weights import Weights
from sweep.study.names import is_held_out
from sweep.trial.metrics import plain_numbers
from sweep.trial.session import Offer, Session, Write, active_session, current_trial

Method = Callable[..., Any]
Row = tuple[Mapping[str, Any], Any]  # values by name, and the logger's own step
Reader = Callable[[dict[str, Any]], list[Row]]  # takes a call's arguments by name
Filter = Callable[[dict[str, float]], bool]  # says whether a call's values count
_POSITION = "position.json"


class _Position(NamedTuple):
    """Where the loop stood at a checkpoint, in the logger's own steps."""

    step: int | None = None
    first_step: int | None = None  # of its first report
    fit: int = 0


class Logs:
    """Reports each call that carries the sweep's metric, with what came before at the same step.

    A tracker often gets one value a call, so its report waits for the sweep's other metrics too.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._models: dict[int, weakref.ref[Any]] = {}
        self._initial = Weights()  # of those models, when they were prepared
        self._step: Any = None
        self._row: dict[str, Any] = {}
        self._inside = threading.local()
        self._late = set(session.needed) - set(session.meter.names)  # may follow the metric
        self._pending: tuple[str, dict[str, float], int | None] | None = None  # waits for those
        self._fit, self._fit_has_reported = 0, False
        self._calls = 0
        self._first_step: int | None = None
        self._resumed: _Position | None = None

    def keep(self, model: Any, trains: bool = True) -> None:
        """Have checkpoints hold this model's weights. A fresh one after reports starts a fold."""
        trains = trains and any(p.requires_grad for p in model.parameters())
        weights, kept = Weights.of(model), self._live_models()
        if trains and self._fit_has_reported and model not in kept:
            if not weights.share(Weights.of(*kept) - self._initial):
                self.next_fit()
            self._models.clear()
        if model not in kept:
            self._initial |= weights
        self._models[id(model)] = weakref.ref(model)

    def next_fit(self) -> None:
        """Count what is logged from now on as another fold."""
        self.flush()
        self._fit += self._fit_has_reported
        self._fit_has_reported, self._step = False, None

    def start_again(self) -> None:
        """Have the next report be step 1, which replaces all earlier ones."""
        self._pending, self._fit, self._fit_has_reported = None, 0, False
        self._session.steps_done = 0

    def flush(self) -> None:
        """Send the report that waits for further metrics, without them."""
        if self._pending:
            session = self._session
            overheard, session.overheard = session.overheard, {}
            self._report(*self._pending)
            session.overheard = overheard

    def conclude(self, source: str, values: Mapping[str, Any]) -> None:
        """Report a fit's closing values, which are of no particular weights."""
        self.flush()
        self._fit_has_reported = True
        self._session.report(values, last=True, source=source, fit=self._fit or None)

    @contextmanager
    def recording(
        self, source: str, values: Mapping[str, Any], step: Any, accept: Filter | None = None
    ) -> Iterator[None]:
        """Record the logging call that runs inside. Those that it makes itself are ignored."""
        outermost = not getattr(self._inside, "now", False)
        self._inside.now = True
        try:
            yield
        finally:
            self._inside.now = not outermost
        if outermost and isinstance(values, Mapping):
            numbers = numbers_in(values)
            if (not accept or accept(numbers)) and os.getpid() == self._session.pid:
                self._record(source, numbers, _whole(step))

    def _record(self, source: str, numbers: dict[str, float], step: int | None) -> None:
        session = self._session
        reporting = session.fit is None and session.source in (source, None)
        if reporting and session.aggregate.notice(numbers):
            session.summary = None
            if self._calls or self._pending:  # they were of another metric
                self.start_again()
        if self._pending and reporting and session.awaited in numbers:  # the rest has not come
            self._late &= self._pending[1].keys()
            self.flush()
        same = step is not None and step == self._step
        self._step, self._row = step, (self._row if same else {}) | numbers
        session.overheard |= numbers
        if session.awaited in numbers and session.fit is None and session.claim(source):
            self._pending = source, dict(self._row), step
            self._late.discard(session.metric or "")
        elif self._pending and reporting:
            self._pending[1].update({name: numbers[name] for name in self._late & numbers.keys()})
        elif reporting:
            self._late -= numbers.keys()
        if self._pending and (self._models or self._late <= self._pending[1].keys()):
            self._report(*self._pending)

    def _report(self, source: str, row: Mapping[str, float], step: int | None) -> None:
        session, self._pending = self._session, None
        self._calls, self._fit_has_reported = self._calls + 1, True
        if self._is_repeat(step):
            session.overheard = {}
            session.aggregate.add(row, self._fit or None)
            return
        session.unfaithful = "its loop would start again"
        models = self._live_models()
        offer = (
            self._offer(models, _Position(step, self._first_step, self._fit)) if models else None
        )
        session.batch = all(m.training for m in models) and not is_held_out(session.awaited or "")
        session.report(row, offer, source=source, fit=self._fit or None)

    def _is_repeat(self, step: int | None) -> bool:
        """Say whether an earlier attempt has reported this step.

        A loop that starts from its beginning repeats as many reports as the trial has. One that
        loads its own state, and so logs another step first, repeats those up to the checkpoint's.
        """
        trial = self._session.trial
        if self._calls == 1:
            self._first_step = step
            position = _read_position(trial.checkpoint)
            if None not in (step, position.step) and step != position.first_step:
                self._resumed = position
                self._first_step, self._fit = position.first_step, position.fit
        if not trial.checkpoint or self._calls > trial.step:
            return False
        at = self._resumed
        return not at or (self._fit, step or 0) <= (at.fit, at.step or 0)

    def _live_models(self) -> list[Any]:
        return [model for each in self._models.values() if (model := each()) is not None]

    def _offer(self, models: list[Any], position: _Position) -> Offer:
        from sweep.trial.snapshot import Staging

        def take() -> Write | None:
            if self._session.trial.rank:
                return None
            staged = Staging(self._session.staging)
            (staged.folder / _POSITION).write_text(json.dumps(position))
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


def recorder(
    source: str, read: Reader, every_rank: bool = False, names: Sequence[str] = ()
) -> Method:
    """Build a wrapper that records a method's calls: rank 0's, as most scripts log on no other.

    `names` are those of its first parameters, where a decorator hides them.
    """

    def wrapper(wrapped: Method, instance: Any, args: Any, kwargs: Any) -> Any:
        if not (logs := current_logs()) or (current_trial().rank and not every_rank):
            return wrapped(*args, **kwargs)
        given = signature(wrapped).bind(*args, **kwargs).arguments
        given |= dict(zip(names, args, strict=False)) | kwargs | {"self": instance}
        first, *later = read(given) or [({}, None)]
        with logs.recording(source, *first):
            result = wrapped(*args, **kwargs)
        for row in later:
            with logs.recording(source, *row):
                pass
        return result

    return wrapper


def mapping_in(name: str) -> Reader:
    """Build a reader for a method that takes the values, under this name, and a `step`."""
    return lambda given: [(given.get(name, {}), given.get("step"))]


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    """Give the numbers among logged values, with nested names joined by dots."""
    numbers = plain_numbers(values, None, ".")
    return {name: float("nan") if x is None else x for name, x in numbers.items()}


def _read_position(checkpoint: Path | None) -> _Position:
    if not checkpoint or not (checkpoint / _POSITION).exists():
        return _Position()
    stored = json.loads((checkpoint / _POSITION).read_text())
    return _Position(*stored) if isinstance(stored, list) else _Position(stored)


def _whole(step: Any) -> int | None:
    try:
        return int(step)
    except (TypeError, ValueError):
        return None
