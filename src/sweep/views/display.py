"""What a running sweep shows: a live view on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sweep.record import events as ev
from sweep.record.folder import Folder
from sweep.record.state import SweepState
from sweep.text import echoed, params_text, printable
from sweep.views import lines
from sweep.views.frame import frame
from sweep.views.notebook import output_area
from sweep.views.progress import Progress

FRAME_SECONDS = 0.25
PLAIN_PROGRESS_SECONDS = 60
_CELL = 100, 16  # its width and height


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Ignore a closed pipe, at which rich would exit the process."""


class Display:
    """Shows a sweep's events as they come.

    A terminal that has gone away silences the display, and does not stop the sweep.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._stream = sys.stdout
        self._progress = Progress()
        self._waiting: list[Text] = []
        self._shown_at = time.monotonic()
        self._live: Live | None = None
        self._cell: Callable[[str], None] | None = None  # shows a frame in a notebook

    def __enter__(self) -> Self:
        console, self._cell = _Console(file=self._stream), output_area()
        if (
            not self._cell
            and self._stream.isatty()
            and console.is_interactive
            and not console.is_dumb_terminal
        ):
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._shown_at -= FRAME_SECONDS
            with suppress(OSError):
                self._live.start()
                console.show_cursor()  # a killed driver could not bring it back
        return self

    def __exit__(self, *exc: object) -> None:
        if self._cell:
            self._cell("")  # the summary follows
        if self._live:
            with suppress(OSError):
                self._live.update("")
                self._draw(self._live)
                self._live.stop()
            self._live = None

    def notice(self, text: str) -> None:
        for line in text.splitlines():
            self._say(printable(line), "yellow")
        if self._live:  # the caller may now block for a long time without a tick
            self._draw(self._live)

    def output(self, trial_number: int, line: str) -> None:
        self._say(f"[{trial_number}] {echoed(line)}")

    def event(self, event: ev.Event, state: SweepState) -> None:
        self._progress.note(event)
        match event:
            case ev.AttemptStarted() if not (self._live or self._cell):
                self._say(_start_text(event, state))
            case ev.AttemptEnded(lost=True):
                cause = printable(event.cause or "no cause was recorded")
                self._say(f"Trial {event.trial} lost a worker: {cause}", "yellow")
            case ev.TrialPaused():
                self._say(lines.ending(self._folder, state, state.trials[event.trial])[0], "dim")
            case ev.Warned():
                self._say(f"Warning: {printable(event.text)}", "yellow")
            case ev.TrialEnded():
                trial = state.trials[event.trial]
                head, *rest = lines.ending(self._folder, state, trial)
                style = "red" if trial.ended_badly else "dim"
                best = state.best
                if state.study.is_on_front(trial.point):
                    head, style = f"{head} (on the front)", "green"
                elif best and best.number == trial.point and not state.objective.others:
                    head, style = f"{head} (best so far)", "green"
                for line in (head, *rest) if trial.ended_badly or not self._cell else ():
                    self._say(line, style)

    def tick(self, state: SweepState) -> None:
        pause = FRAME_SECONDS if self._live or self._cell else PLAIN_PROGRESS_SECONDS
        if not state.drivers or time.monotonic() - self._shown_at < pause:
            return
        self._shown_at = time.monotonic()
        progress, now = self._progress.update(state), time.time()
        if self._cell:
            self._cell(frame(progress, now, *_CELL).plain)
        elif self._live:
            console = self._live.console
            width, height = console.size
            unicode = not console.options.ascii_only
            self._live.update(self._encodable(frame(progress, now, width, height - 1, unicode)))
            self._draw(self._live)
        else:
            parts = [lines.clock_text(progress, now), lines.counts_text(progress)]
            parts.append(lines.usage_text(progress, now))
            self._say(f"{'; '.join(filter(None, parts))}. {lines.best_text(progress)}")

    def _say(self, line: str, style: str = "") -> None:
        text = self._encodable(Text(line, style=style))
        if self._live:
            self._waiting.append(text)  # each print redraws the frame, so print once a frame
        else:
            with suppress(OSError):
                print(text.plain, file=self._stream, flush=True)

    def _draw(self, live: Live) -> None:
        waiting, self._waiting = self._waiting, []
        with suppress(OSError):
            live.refresh()
            if waiting:
                live.console.print(Text("\n").join(waiting), soft_wrap=True)

    def _encodable(self, text: Text) -> Text:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        text.plain = text.plain.encode(encoding, "replace").decode(encoding)
        return text


def _start_text(event: ev.AttemptStarted, state: SweepState) -> str:
    node, gpus = lines.place(event.workers, lines.node_names(state))
    verb = f"goes on after step {event.step}" if event.step else "started"
    where = f"{node}, GPU {gpus}" if gpus else node
    trial = state.trials[event.trial]
    params = params_text(trial.params | trial.extra)
    return f"{lines.trial_name(state, trial)} {verb} on {where}: {params}".removesuffix(": ")
