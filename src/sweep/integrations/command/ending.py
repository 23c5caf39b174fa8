"""Explains how a command ended, from its exit status and its log."""

import re
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path

from sweep.integrations.command.terminal import Terminal
from sweep.study.names import POSITIONS, listed_direction
from sweep.trial import failure
from sweep.trial.messages import Outcome

_LAST_LINES, _MOST_PATTERNS = 12, 8
# Errors which say only that another process has failed.
_RELAYED = re.compile(r"ChildFailedError|Process(Raised|Exited)Exception|CalledProcessError")
_ERROR = re.compile(r"(?:\[\w+\]: ?)*(?:\w+\.)*(\w*(?:Error|Exception))(?:: (.*)|$)")
_KILLED = re.compile(
    r"Root Cause.*?exitcode *: -(\d+)|(?:terminated with signal |died with <Signals\.)(SIG[A-Z]+)",
    re.DOTALL,
)
# A shell passes on its child's signal as 128 + n, and `sys.exit(child.returncode)` as 256 - n.
_PASSED_ON = {status: n for n in (signal.SIGKILL, signal.SIGTERM) for status in (128 + n, 256 - n)}
_METRIC = re.compile(
    r"((?:(?:val|valid|validation|test|eval|dev|train|training) )?[a-z][\w/@.-]*)"
    r"""(['"]?[ \t]*[:=][ \t]*['"]?|[ \t]+)[-+]?\d*\.\d+(?:e[-+]?\d+)?(?![\w.])""",
    re.IGNORECASE,
)
_MISFIT = re.compile(
    r"unrecognized|unknown|no such option|invalid|illegal|not supported|usage:", re.IGNORECASE
)
_FORMS = """If it takes its values in another form, say which:
  --k v                        sweep.args=spaced
  k=v                          sweep.args=hydra
  --k for true, or nothing     sweep.switches=true
  Any other                    write it in the command, as in  -k '${k}'"""
_WAYS = """A command can report in any of these ways:
  Print its score, and name a pattern for those lines:  "sweep.pattern='loss: (\\S+)'"
  Call sweep.report({{"{0}": value}}), in a Python that has sweep installed.
  Log {0} there by Lightning, transformers, Accelerate, Fabric, W&B, MLflow or TensorBoard."""


def is_relayed(error: BaseException) -> bool:
    return bool(_RELAYED.fullmatch(type(error).__name__))


def ending(status: int, metric: str | None, log: Path) -> Outcome:
    """Explain a command's exit status, with the end of its log."""
    sys.stdout.flush()
    text = failure.last_attempt(log)
    lines = [line.text[:300] for line in Terminal().feed(text, last=True) if line.text.strip()][2:]
    last = lines[-_LAST_LINES:]  # the first two were ours
    shown = "\n  ".join(["Its last lines:", *last]) if last else "It printed nothing."
    if status == 0:
        advice = [shown, _suggestions(lines), _WAYS.format(metric)]
        return Outcome("returned", advice="\n".join(filter(None, advice)))
    if status in _PASSED_ON:
        status = -_PASSED_ON[status]
    if (killed := _rank_killed(text)) and killed.kind == "lost":
        return killed
    if known := _rank_error(lines, log.parent) or failure.silent_peer(text) or killed:
        return known
    if status < 0:
        return failure.from_status(status)
    said = [line for line in lines if ": error: " in line][-1:] if _RELAYED.search(text) else []
    boxed = [line.strip("│ ") for line in last if line[0] == "│" and _MISFIT.search(line)]
    worded = [line.strip("│ ") for line in last if re.search(r"\w", line)]
    why = "".join(f": {line}" for line in said or boxed[:1] or worded[-1:])
    cause = f"The command exited with status {status}{why}"
    return Outcome(
        "failed", cause, f"{shown}\n{_FORMS}" if _MISFIT.search(cause + shown) else shown
    )


def _rank_error(lines: list[str], trial_dir: Path) -> Outcome | None:
    """Find the error that a launcher's own stands for. One that lost a peer comes last."""
    errors = [(at, found) for at, line in enumerate(lines) if (found := _ERROR.match(line))]
    relayed = [at for at, found in errors if _RELAYED.fullmatch(found[1])]
    own = [(at, found) for at, found in errors if relayed and at not in relayed]
    quoted = [(at, found) for at, found in own if at > relayed[-1]]  # as torch's `spawn` does
    outcomes = []
    for at, found in reversed(quoted or own):
        outcome = failure.from_exception(
            type(found[1], (Exception,), {})(found[2] or ""), trial_dir
        )
        outcomes.append(replace(outcome, traceback="\n".join(lines[: at + 1][-_LAST_LINES:])))
    return min(outcomes, key=lambda outcome: outcome.kind == "lost", default=None)


def _rank_killed(text: str) -> Outcome | None:
    if not (found := _KILLED.search(text)):
        return None
    return failure.from_status(-int(found[1] or signal.Signals[found[2]]))


def _suggestions(lines: list[str]) -> str:
    """List the lines that look like metrics, each with the pattern that reads it."""
    found = {m[1]: (line, m[2]) for line in lines for m in _METRIC.finditer(line)}
    names = [n for n, (_, gap) in found.items() if listed_direction(n) or gap.strip()]
    names = sorted((n for n in names if n.lower() not in POSITIONS), key=_unlike_a_metric)
    rows = []
    for name in names[:_MOST_PATTERNS]:
        line, gap = found[name]
        # Or `loss` would read `val loss` too.
        longer = (other.removesuffix(name) for other in found if other != name)
        guard = "".join(f"(?<!{_escaped(start)})" for start in longer if start[-1] in " /.@-")
        between = re.sub(r"\s+", r"\\s+", _escaped(gap))
        pattern = rf"\b{guard}{_escaped(name)}{between}([-+.e0-9]+|nan|inf)"
        rows += [f"  {line.strip()}", f"    {shlex.quote(f'sweep.pattern={pattern}')}"]
    return "\n".join(["These lines look like metrics. To read one, add:", *rows]) if rows else ""


def _unlike_a_metric(name: str) -> bool:
    return not listed_direction(name)


def _escaped(text: str) -> str:
    return text.replace(".", r"\.")
