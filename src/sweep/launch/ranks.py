"""Forms one Ray cluster from a launcher's ranks, and has rank 0 run one sweep on it."""

import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from sweep.config.settings import Settings
from sweep.errors import SweepError, UsageError
from sweep.launch import pooling
from sweep.launch.detect import detect
from sweep.launch.rendezvous import Channel, Lobby, Message, Peer, Rendezvous
from sweep.record.location import open_folder

Reader = Callable[[str], None]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_LINGER_SECONDS = 120
_LATE_SECONDS = 10
_turns = count()


def under_launcher(settings: Settings, drive: Callable[[], int], read: Reader | None = None) -> int:
    """Call `drive` in one process of the launch. The others return 0 when it has ended.

    With `read` they end as that one does instead. If that is well, each calls `read` with the
    sweep's folder, which only rank 0 knows for sure.
    """
    options = settings.launch
    rank = detect(os.environ) if options.detect else None
    if rank is None or rank.size == 1:
        nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
        if options.detect and nodes != "1" and not settings.cluster.address:
            print(
                f"This Slurm job has {nodes} nodes, but the sweep was started on one. "
                "To use all:  srun --ntasks-per-node=1 python -m sweep ...",
                file=sys.stderr,
            )
        status = drive()
    elif settings.cluster.address and not read:
        return drive() if rank.rank == 0 else 0
    else:
        folder = open_folder(options.meeting_dir or _parent(settings.sweep.dir))
        rendezvous = Rendezvous(folder, rank, options.join_timeout, next(_turns))
        with _on_stop(_stop):
            if rank.rank:
                return _follow(settings, rendezvous, read)
            status = _lead(settings, rendezvous, drive)
    if read and not status:
        read(settings.sweep.dir)
    return status


def _lead(settings: Settings, rendezvous: Rendezvous, drive: Callable[[], int]) -> int:
    from sweep.cluster import embedded

    rank, interface = rendezvous.rank, settings.cluster.interface
    if rank.local_size == rank.size:
        ip = embedded.LOOPBACK
    else:
        ip = embedded.interface_ip(interface) if interface else embedded.default_ip()
    token = secrets.token_hex(32)
    with rendezvous.host(ip, token) as lobby:
        try:
            if settings.cluster.address:  # `ray symmetric-run` starts no other rank: wait for none
                status = drive()
            else:
                with _as_head(settings, rendezvous, rendezvous.everyone(lobby), ip, token):
                    status = drive()
        except SweepError as error:
            _dismiss(lobby, status=error.exit_status, error=str(error))
            raise
        except Exception as error:
            _dismiss(lobby, status=1, error=f"Rank 0 failed: {error!r}")
            raise
        _dismiss(lobby, status=status, dir=settings.sweep.dir)
    return status


@contextmanager
def _as_head(
    settings: Settings, rendezvous: Rendezvous, peers: list[Peer], ip: str, token: str
) -> Iterator[None]:
    from sweep.cluster import connection

    offers = [pooling.offer(rendezvous.rank), *(peer.offer for peer in peers)]
    nodes = pooling.nodes(offers, settings.isolation)
    others = [(p.channel, nodes[p.offer["rank"]]) for p in peers if p.offer["rank"] in nodes]
    gather = partial(_gather, others, rendezvous.patience)
    size = pooling.take_over(settings, nodes[0])
    mark = connection.HEAD.set(connection.Head(ip, token, nodes[0]["name"], size, gather))
    try:
        yield
    finally:
        connection.HEAD.reset(mark)


def _gather(nodes: list[tuple[Channel, Message]], patience: float, address: str) -> None:
    for channel, node in nodes:
        channel.send(address=address, node=node)
    deadline = time.monotonic() + patience
    faults = []
    for channel, node in nodes:
        reply = channel.receive(deadline - time.monotonic())
        if not reply.get("joined"):
            cause = reply.get("error") or f"it ended, or took more than {patience:g} s"
            faults.append(f"{node['name']} did not join Ray at {address}: {cause}")
    if faults:
        raise SweepError("\n".join(faults))


def _dismiss(lobby: Lobby, **ending: Any) -> None:
    """Tell the other ranks how the sweep ended, and let them read it before it may change."""
    peers = lobby.wait(_LATE_SECONDS)
    for peer in peers:
        peer.channel.send(**ending)
    if not ending["status"]:
        deadline = time.monotonic() + _LINGER_SECONDS
        for peer in peers:
            peer.channel.receive(deadline - time.monotonic())  # until it hangs up


def _follow(settings: Settings, rendezvous: Rendezvous, read: Reader | None) -> int:
    with rendezvous.attend(pooling.offer(rendezvous.rank)) as (channel, token):
        with _lingering():
            word = channel.receive()
            if "address" in word:
                word = _serve(settings, channel, token, word)
        if not read:
            return 0
        if not word:
            raise SweepError(
                "Rank 0, which ran the sweep, was stopped or lost. Its output names the sweep's "
                "folder.\nContinue with:  sweep resume FOLDER"
            )
        if "error" in word:
            is_usage = word["status"] == UsageError.exit_status
            raise (UsageError if is_usage else SweepError)(word["error"])
        if not word["status"]:
            read(word["dir"])
        return word["status"]


def _serve(settings: Settings, channel: Channel, token: str, order: Message) -> Message:
    """Run a Ray node until rank 0's last word, and give that."""
    from sweep.cluster import embedded

    interface, node = settings.cluster.interface, order["node"]
    try:
        ip = embedded.interface_ip(interface) if interface else channel.socket.getsockname()[0]
        with embedded.EmbeddedRay(ip, token) as ray:
            ray.join(order["address"], pooling.take_over(settings, node), node["name"])
            channel.send(joined=True)
            return channel.receive()
    except Exception as error:  # rank 0 reports it
        channel.send(error=str(error))
        return channel.receive()


def _stop(number: int, _: Any) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(75)


@contextmanager
def _lingering() -> Iterator[None]:
    """Answer a stop signal by exiting after a delay.

    Rank 0 got the signal too, and needs this node until its trials have stopped.
    """
    before: list[Any] = []

    def linger(*_: Any) -> None:
        if not before:
            before.append(signal.signal(signal.SIGALRM, _stop))
            signal.alarm(_LINGER_SECONDS)

    try:
        with _on_stop(linger):
            yield
    finally:
        if before:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, before[0])


@contextmanager
def _on_stop(handler: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _parent(location: str) -> str:
    """Give the folder above a location.

    Ranks may disagree about a default sweep.dir, which holds the time, but not about this.
    """
    parent = location.rstrip("/").rpartition("/")[0]
    return location if parent in ("", "s3:/", "gs:/") else parent
