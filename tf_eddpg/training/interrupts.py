"""Turns SIGINT and SIGTERM into a request to save the run and stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from serving.common.signals import Interrupted, handle_signals

# Launchers often forward one Ctrl-C twice. A third signal means that something hangs.
MAX_DEFERRED_SIGNALS = 2


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM unwind the stack as Ctrl-C does, so that the environments are closed."""

    def raise_interrupted(signal_number: int) -> None:
        raise Interrupted(signal_number)

    with handle_signals([signal.SIGTERM], raise_interrupted):
        yield


@contextmanager
def defer_signals(stop_event: Event) -> Iterator[list[int]]:
    """Sets `stop_event` on a signal. Yields the list of the signal numbers received."""
    received: list[int] = []

    def request_stop(signal_number: int) -> None:
        if len(received) == MAX_DEFERRED_SIGNALS:
            raise Interrupted(signal_number, "The last checkpoint is intact.")
        received.append(signal_number)
        stop_event.set()

    with handle_signals([signal.SIGINT, signal.SIGTERM], request_stop):
        yield received
