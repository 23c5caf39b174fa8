"""Has Linux hold each call that changes a file until the guard has seen it, in any language.

This is seccomp's user notification, which needs no privilege and Linux 5.7. The listener is the
parent process, as it may read its descendants' memory and does not wait for their interpreter.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from sweep.workdir.guard import Act, Guard, act_of_open


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]  # on x86-64 and on 64-bit Arm
    # For each path: the act, or the argument with open's flags; and the arguments with the folder
    # that it is relative to, and with the path.
    paths: list[tuple[Act | int, int | None, int]]


_CALLS = {
    "open": _Call((2, None), [(1, None, 0)]),
    "openat": _Call((257, 56), [(2, 0, 1)]),
    "creat": _Call((85, None), [("replace", None, 0)]),
    "truncate": _Call((76, 45), [("change", None, 0)]),
    "rename": _Call((82, None), [("put", None, 1), ("remove", None, 0)]),
    "renameat": _Call((264, 38), [("put", 2, 3), ("remove", 0, 1)]),
    "renameat2": _Call((316, 276), [("put", 2, 3), ("remove", 0, 1)]),
    "unlink": _Call((87, None), [("remove", None, 0)]),
    "unlinkat": _Call((263, 35), [("remove", 0, 1)]),
    "mkdir": _Call((83, None), [("mkdir", None, 0)]),
    "mkdirat": _Call((258, 34), [("mkdir", 0, 1)]),
    "symlink": _Call((88, None), [("link", None, 1)]),
    "symlinkat": _Call((266, 36), [("link", 1, 2)]),
}
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_COLUMN, _ARCH, _SECCOMP = _MACHINES.get(platform.machine(), (0, 0, 0))
_BY_NUMBER = {n: name for name, c in _CALLS.items() if (n := c.numbers[_COLUMN]) is not None}
_PIDFD_OPEN, _NO_NEW_PRIVS, _AT_FDCWD = 434, 38, -100
_SPEC_ALLOW, _LISTENER, _SINCE_5_7, _NOT_INTERRUPTED = 4, 8, 16, 32
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x45, 6, 0x7FFF0000, 0x7FC00000
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Listener:
    """Make it before a fork. The child then calls `join`, and the parent `wait`."""

    def __init__(self) -> None:
        self._parents, self._childs = socket.socketpair()
        if works := (descriptor := _syscall(_PIDFD_OPEN, os.getpid(), 0)) >= 0:
            os.close(descriptor)
        self._works = works  # a container may forbid what `wait` needs

    def join(self) -> None:
        """Submit this thread, and all that it starts, if the system allows that."""
        with self._parents, self._childs:
            # It stays open here too, so that a call waits if the parent dies, and does not fail.
            if self._works and (descriptor := _install()) >= 0:
                socket.send_fds(self._childs, [b"."], [descriptor])

    def wait(self, pid: int, guard: Guard) -> int:
        """Answer the child's calls until it ends, and give its exit status."""
        self._childs.close()
        with self._parents:
            if (ended := _syscall(_PIDFD_OPEN, pid, 0)) >= 0:
                if ended not in select.select([self._parents.fileno(), ended], [], [])[0]:
                    for descriptor in socket.recv_fds(self._parents, 1, 1)[1]:
                        _serve(descriptor, ended, guard)
                        os.close(descriptor)
                os.close(ended)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _syscall(number: int, *arguments: object) -> int:
    if sys.platform != "linux" or not _ARCH:
        return -1
    values = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return int(ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *values))


def _install() -> int:
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCH), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    for number, name in _BY_NUMBER.items():
        then = [(_RETURN, 0, 0, _NOTIFY)]
        if isinstance(flags := _CALLS[name].paths[0][0], int):  # reads are not held
            then = [(_LOAD, 0, 0, 16 + 8 * flags), (_IF_ANY, 0, 1, _WRITING), *then, steps[2]]
        steps += [(_IF_EQUAL, 0, len(then), number), *then]
    steps.append(steps[2])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))

    def attempt(flag: int) -> int:
        return _syscall(_SECCOMP, 1, _SPEC_ALLOW | _LISTENER | flag, program)

    for flag in (_NOT_INTERRUPTED, _SINCE_5_7):
        descriptor = attempt(flag)
        if descriptor < 0 and ctypes.get_errno() == errno.EACCES:  # the price of having no root
            ctypes.CDLL(None).prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            descriptor = attempt(flag)
        if descriptor >= 0:
            break
    return descriptor


def _serve(descriptor: int, ended: int, guard: Guard) -> None:
    while ended not in select.select([descriptor, ended], [], [])[0]:
        with suppress(FileNotFoundError):  # the caller has been killed or interrupted
            fcntl.ioctl(descriptor, _RECEIVE, request := bytearray(80))
            name, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            error, done = 0, False
            try:
                for act, path in _paths(pid, _CALLS[_BY_NUMBER[number]], arguments):
                    done = guard.before(act, path)
            except OSError as failure:
                error = -(failure.errno or errno.EIO)
            flags = 0 if error or done else _GO_ON
            fcntl.ioctl(descriptor, _SEND, struct.pack("QqiI", name, 0, error, flags))


def _paths(pid: int, call: _Call, arguments: list[int]) -> list[tuple[Act, str]]:
    found = []
    with suppress(OSError, OverflowError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for act, at, place in call.paths:
            path = os.fsdecode(os.pread(memory.fileno(), 4096, arguments[place]).split(b"\0")[0])
            if not path.startswith("/"):
                folder = _AT_FDCWD if at is None else ctypes.c_int(arguments[at]).value
                link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
                path = os.path.join(os.readlink(f"/proc/{pid}/{link}"), path)
            found.append((act_of_open(arguments[act]) if isinstance(act, int) else act, path))
    return found
