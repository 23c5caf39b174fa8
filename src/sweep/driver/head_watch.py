"""Ends the driver in good order when the head of its Ray cluster is gone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sweep.driver.own_process import end_process
from sweep.driver.signals import Interrupted, Signals
from sweep.errors import SweepError
from sweep.processes.tree import Lease, watch_head


@contextmanager
def exiting_without_head(lease: Lease, closers: ExitStack, signals: Signals) -> Iterator[None]:
    """When the lease runs out, close `closers` with an error, show it, and end the process.

    Nothing can be raised: the main thread is by then stuck in a call to Ray, which ends the process
    after a minute, with no word of the sweep. Under `sweep.run` that process is a fork.
    """

    def leave() -> None:
        # A signal to a whole job, as from `scancel`, ends the head too.
        error = signals.arrived() or SweepError(
            f"The head of the Ray cluster, at {lease.host}:{lease.port}, no longer answers. "
            "All that trials have reported is kept.\nStart the cluster again, if it is your own; "
            "a new address goes in cluster.address."
        )
        try:
            with suppress(SweepError, Interrupted), closers:
                raise error
        finally:
            end_process(error if isinstance(error, SweepError) else error.exit_status)

    stop = watch_head(lease, leave)
    try:
        yield
    except Exception as error:  # a call that was under way as the head died fails at once
        if not isinstance(error, SweepError):
            if not lease.head_answers():
                leave()
            signals.check()
        raise
    finally:
        stop()
