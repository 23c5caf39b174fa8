"""Says why a rank ended badly: a bug of the task, or a loss that deserves another attempt."""

import errno
import re
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from sweep.config.secrets.mask import hide
from sweep.errors import UsageError
from sweep.processes.program import on_signal
from sweep.record.folder import DiskFull
from sweep.trial.messages import Outcome, OutcomeKind
from sweep.trial.session import active_session

_PEER_GONE = re.compile(
    r"gloo.*(Connection (closed|reset) by peer|Broken pipe)|NCCL.*remote process exited",
    re.IGNORECASE | re.DOTALL,
)
# As `subprocess`, torch's `spawn` and a DataLoader say it.
_CHILD_KILLED = re.compile(
    r"(died with <Signals\.|terminated with signal )SIG(KILL|TERM)"
    r"|returned non-zero exit status (137|143)\.|is killed by signal: (Killed|Terminated)"
)
_UNUSED_PARAMETERS = re.compile(
    "parameters that were not used in producing|Expected to have finished reduction"
)
# torch raises OutOfMemoryError only where its own allocator is the one to find the GPU full.
_OUT_OF_MEMORY = re.compile(
    r"^(\w+: )?\w*OutOfMemory|\b(CUDA|HIP)( driver error:| error:|\]:)? out of memory"
    r"|Cuda failure (\d+ )?'out of memory'|_STATUS_\w*ALLOC(ATION)?_FAILED"
    r"|No executable batch size found"
)
# Not "illegal memory access" or "launch failure", which a faulty kernel causes on any GPU.
_DEVICE_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|device\(s\) is/are busy or unavailable"
    r"|all CUDA-capable devices are busy|CUDA_ERROR_(ECC_UNCORRECTABLE|DEVICE_UNAVAILABLE)"
    r"|GPU is lost|fallen off the bus"
)
_NEARLY_FULL = 2**20
ATTEMPT_RULE = "======== sweep:"  # starts each attempt in a log


class StartOver(BaseException):
    """Ends an attempt that cannot go on from its checkpoint. The text is the reason.

    Not an `Exception`, so that the task's handlers let it pass.
    """


class Damaged(Exception):
    """Ends an attempt, before its task, whose checkpoint is not as it was written."""


def from_exception(error: BaseException, trial_dir: Path) -> Outcome:
    if isinstance(error, Damaged):
        return Outcome("damaged", str(error))
    if isinstance(error, StartOver):
        root = from_exception(error.__cause__, trial_dir) if error.__cause__ else None
        if root and root.kind != "failed":  # such as a full disk, which is not the checkpoint's
            return root
        print(f"The trial starts again from its beginning: {error}.", file=sys.stderr)
        return Outcome("start_over", str(error), root.traceback if root else None)
    if isinstance(error, UsageError):
        return Outcome("misconfigured", str(error))
    text = hide(str(error).strip())  # before it is cut short
    cause = f"{type(error).__name__}: {text.splitlines()[0][:300]}" if text else repr(error)
    kind: OutcomeKind = "failed"
    full = bool(_OUT_OF_MEMORY.search(f"{cause}\n{text}"))
    if _is_disk_full(error, trial_dir):
        kind = "disk_full"
    elif isinstance(error, MemoryError) or full:
        cause = f"Out of memory: {cause}"
    elif _PEER_GONE.search(text) or _CHILD_KILLED.search(text):
        kind = "lost"
    elif _UNUSED_PARAMETERS.search(text) and not getattr(error, "sweep_explicit", False):
        kind = "unused_parameters"
    fault, trace = bool(_DEVICE_FAULT.search(text)), hide(_task_traceback(error))
    return Outcome(kind, cause, trace, out_of_memory=full, device_fault=fault)


def from_exit(status: int) -> Outcome:
    """Explain this process's own call of `os._exit`. After a report, status 0 may end it well."""
    session, frames = active_session(), (frame for frame, _ in traceback.walk_stack(None))
    if status == 0 and session and session.steps_done and not on_signal(frames):
        return Outcome("returned", from_status(status).cause)
    return from_status(status)


def from_status(status: int) -> Outcome:
    """Explain a process that ended without a word. A negative status is a signal."""
    if status >= 0:
        return Outcome(
            "failed", f"The process exited with status {status} before its task returned"
        )
    if -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP):
        return Outcome("lost", f"The worker was killed by {signal.Signals(-status).name}")
    return Outcome("failed", f"The process crashed: {signal.strsignal(-status)}")


def silent_peer(log: str) -> Outcome | None:
    """Find that NCCL's watchdog aborted a process for want of a peer, and not for a CUDA error."""
    signs = "Watchdog caught collective operation timeout|NCCL error: remote process exited"
    found = re.search(signs, log)
    return found and Outcome("lost", f"NCCL lost touch with another rank ({found[0]})")


def last_attempt(log: Path) -> str:
    """Read the end of what the newest attempt has written to a log."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2**16))
        return file.read().decode(errors="replace").rpartition(ATTEMPT_RULE)[2]
    return ""


def _is_disk_full(error: BaseException | None, trial_dir: Path) -> bool:
    while error is not None:
        if isinstance(error, DiskFull) or (
            isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        ):
            return True
        if isinstance(error, RuntimeError) and "inline_container" in str(error):
            return "unexpected pos" in str(error)  # how `torch.save` puts it
        error = error.__context__
    with suppress(OSError):
        return shutil.disk_usage(trial_dir).free < _NEARLY_FULL
    return False


def _task_traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next:
        if not frames.tb_frame.f_globals.get("__name__", "").startswith(
            ("sweep.trial.", "sweep.config.", "runpy")
        ):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
