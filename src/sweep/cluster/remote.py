"""Joins a cluster that is already running, and says why when that cannot work."""

import ipaddress
import json
import os
import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from sweep.cluster import private
from sweep.cluster.embedded import environment
from sweep.config.settings import Settings
from sweep.errors import UsageError

_CONNECT_SECONDS = 5
_EMBEDDED = "Run on this machine alone:  cluster.address=null"


def check_adoptable(address: str | None) -> None:
    """Refuse to use this process's existing Ray connection, unless the user asked for it."""
    connected = ray.get_runtime_context().gcs_address
    if address not in ("auto", connected):
        raise UsageError(
            f"This process is already connected to a Ray cluster ({connected}), "
            f"but cluster.address={address or 'null'} asks for another.\n"
            "Run the sweep on the connected cluster:  cluster.address=auto\n"
            "Or call ray.shutdown() first."
        )


@contextmanager
def joining(settings: Settings, variables: Collection[str]) -> Iterator[dict[str, Any]]:
    """Check the address. Yields the arguments of `ray.init`."""
    address = settings.cluster.address or "auto"
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    with ExitStack() as stack:
        if address != "auto":
            if _is_loopback(_reach(address)):
                stack.enter_context(private.loopback_only())
            stack.enter_context(environment({"RAY_ADDRESS": address}))
            _check_membership(address)
        submitted = json.loads(private.submitted_job() or "{}").get("runtime_env") or {}
        # The config's ${oc.env:...} values are resolved in the trials.
        names = (set(variables) & set(os.environ)) - set(submitted.get("env_vars", ()))
        runtime_env: dict[str, Any] = {"env_vars": {name: os.environ[name] for name in names}}
        yield {"address": address, "runtime_env": runtime_env}


@contextmanager
def explained(address: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.AuthenticationError as error:
        raise UsageError(
            f"The Ray cluster at {address} needs its token, and this shell has none or another.\n"
            "Copy ~/.ray/auth_token from the head node, or set RAY_AUTH_TOKEN to its content."
        ) from error
    except (ConnectionError, RuntimeError) as error:
        raise UsageError(
            f"Could not join a Ray cluster (cluster.address={address}): "
            f"{error.__cause__ or error}\n{_EMBEDDED}"
        ) from error


def _reach(address: str) -> str:
    """Check that a Ray head answers at the address, and give its IP address."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "://" in address:
        raise UsageError(
            f"cluster.address={address} connects from outside the cluster, but a sweep's driver "
            f"must run on one of its nodes.\n{_submit(host or 'HEAD')}"
        )
    if not host or not port:
        raise UsageError(
            f"cluster.address={address} is not host:port or auto.\n"
            f"With Ray's usual port:  cluster.address={host or 'HEAD'}:6379"
        )
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
            ip = connection.getpeername()[0]
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true") or _is_grpc(connection):
                return ip
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"Nothing answers at cluster.address={address} ({error}).\n"
            f"Use the address that `ray start --head` printed.\n{_EMBEDDED}"
        ) from error
    raise UsageError(
        f"Something listens at cluster.address={address}, but it is not a Ray head.\n"
        "Use the address that `ray start --head` printed (port 6379, not the dashboard's 8265)."
    )


def _is_grpc(connection: socket.socket) -> bool:
    """Say whether the peer speaks gRPC.

    An HTTP/2 server answers the opening words with a settings frame, whose type is 4.
    """
    try:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        return connection.recv(4, socket.MSG_WAITALL)[3:] == b"\x04"
    except OSError:
        return False


def _check_membership(address: str) -> None:
    with explained(address):
        member = private.has_local_node(address)
    if not member:
        raise UsageError(
            f"cluster.address={address} is a Ray cluster, but none of its nodes is this machine.\n"
            f"{_submit(address.rpartition(':')[0])}\n"
            f"Or add this machine:  ray start --address={address} --num-cpus=0 --num-gpus=0"
        )


def _submit(host: str) -> str:
    return (
        f"Send it there:  ray job submit --address http://{host}:8265 --working-dir . "
        "-- python -m sweep [your overrides, without cluster.address]"
    )


def _is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback
