"""Timeouts and stop signals for calls into a plant's code."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from serving.common.signals import Interrupted, can_handle_signals, handle_signals

# SIGTSTP is included because a suspended controller would leave its last action applied.
STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGBREAK")
    if hasattr(signal, name)
]


class WatchdogTimeout(BaseException):
    """A call timed out. Not an `Exception`, so that a driver's `except Exception` passes it on."""


class IdleHandlers(NamedTuple):
    """Called from a signal handler, between two calls into the plant."""

    on_stop_signal: Callable[[Interrupted], None]
    on_timeout: Callable[[], None]


def can_enforce_timeouts() -> bool:
    """Returns whether SIGALRM is available: on POSIX, in the main thread."""
    return hasattr(signal, "setitimer") and can_handle_signals()


class Watchdog:
    """Interrupts a call on a stop signal or a timeout.

    The handlers raise only inside `call`. Elsewhere a stop signal is deferred, so it cannot
    interrupt the code that leads to the safe action, unless `start_idle` has given a handler.

    Attributes:
        pending_interrupt: The first stop signal received, or None.
    """

    def __init__(self) -> None:
        self.pending_interrupt: Interrupted | None = None
        self._has_timer = False
        self._is_interruptible = False
        self._is_timed = False
        self._has_timed_out = False
        self._idle_handlers: IdleHandlers | None = None

    @contextmanager
    def install_handlers(self, *, timeouts: bool, stop_signals: bool) -> Iterator[None]:
        """Handles SIGALRM, `STOP_SIGNALS` or both for the duration of a `with` block."""
        self._has_timer = timeouts and can_enforce_timeouts()
        with (
            handle_signals(STOP_SIGNALS if stop_signals else [], self._handle_stop_signal),
            handle_signals([signal.SIGALRM] if self._has_timer else [], self._handle_alarm),
        ):
            try:
                yield
            finally:
                if self._has_timer:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                self._has_timer = False

    def call[T](
        self,
        function: Callable[..., T],
        *arguments: Any,
        timeout_seconds: float | None = None,
        is_interruptible: bool = True,
    ) -> T:
        """Returns `function(*arguments)`.

        Args:
            function: The function to call.
            *arguments: Its arguments.
            timeout_seconds: The timeout. It is ignored unless `can_enforce_timeouts()`.
            is_interruptible: Whether a stop signal, pending or new, aborts the call.

        Raises:
            WatchdogTimeout: The timeout expired, even if `function` caught the exception.
            Interrupted: A stop signal arrived, even if `function` caught the exception.
        """
        self.stop_idle()
        self._has_timed_out = False
        was_interruptible = self._is_interruptible  # a call without a timeout may contain others
        try:
            self._is_interruptible = is_interruptible
            self._raise_pending_interrupt()
            if timeout_seconds and self._has_timer:
                # The timer repeats, for a driver that catches the exception and blocks again.
                signal.setitimer(signal.ITIMER_REAL, timeout_seconds, timeout_seconds)
                self._is_timed = True
            result = function(*arguments)
            self._raise_pending_interrupt()
        finally:
            self._is_interruptible, self._is_timed = was_interruptible, False
            if timeout_seconds and self._has_timer:
                signal.setitimer(signal.ITIMER_REAL, 0)
        if self._has_timed_out:
            self._has_timed_out = False
            raise WatchdogTimeout
        return result

    def start_idle(self, handlers: IdleHandlers, timeout_seconds: float | None) -> None:
        """Calls at most one of `handlers`, on an event before the next `call` or `stop_idle`."""
        self._idle_handlers = handlers
        if timeout_seconds and self._has_timer:
            signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
        self._dispatch_idle_interrupt()

    def stop_idle(self) -> IdleHandlers | None:
        """Removes the handlers of `start_idle`, and returns them if they were still set."""
        handlers, self._idle_handlers = self._idle_handlers, None
        if handlers and self._has_timer:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return handlers

    def _dispatch_idle_interrupt(self) -> None:
        if self.pending_interrupt and (handlers := self.stop_idle()):
            handlers.on_stop_signal(self.pending_interrupt)

    def _raise_pending_interrupt(self) -> None:
        if self.pending_interrupt and self._is_interruptible:
            raise self.pending_interrupt

    def _handle_stop_signal(self, number: int) -> None:
        self.pending_interrupt = self.pending_interrupt or Interrupted(number)
        self._raise_pending_interrupt()
        self._dispatch_idle_interrupt()

    def _handle_alarm(self, _number: int) -> None:
        if self._is_timed:
            self._has_timed_out = True
            raise WatchdogTimeout
        if handlers := self.stop_idle():
            handlers.on_timeout()
