"""Stop signals, timeouts and interpreter exit during an episode on a real plant."""

import atexit
import gc
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from serving.common.errors import SafeActionError
from serving.common.signals import Interrupted
from serving.control.guarded_plant import GuardedPlant

logger = logging.getLogger(__name__)


class EpisodeInterrupted(Interrupted):
    """A stop signal ended the episode. The safe action and the program's handler have followed."""


class EpisodeScope:
    """Keeps a plant's guards active from `open` to `close`, across several calls of `step`.

    A stop signal closes the scope, and is then passed to the program's handler. If there is none,
    it raises `Interrupted` in the code that is running.
    """

    def __init__(self) -> None:
        self._guard: GuardedPlant | None = None  # None while the scope is closed
        self._stack = ExitStack()
        self._deferred_interrupt: EpisodeInterrupted | None = None

    @property
    def is_open(self) -> bool:
        return self._guard is not None

    def open(self, guard: GuardedPlant) -> None:
        """Installs signal handlers and an exit handler, and disables garbage collection."""
        self._guard, self._deferred_interrupt = guard, None
        if gc.isenabled():
            self._stack.callback(gc.enable)
            gc.disable()
        self._stack.callback(atexit.unregister, self.close)
        atexit.register(self.close)
        self._stack.enter_context(guard.activate())

    def close(self) -> None:
        """Sends the safe action and restores the signal handlers, if the scope is open."""
        with self.close_on_exit():
            pass

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with self.close_on_exit():
                raise

    @contextmanager
    def close_on_exit(self) -> Iterator[bool]:
        """Closes the scope after a `with` block. Yields whether it was open.

        Raises:
            SafeActionError: The safe action was not sent or not confirmed.
            EpisodeInterrupted: A stop signal arrived, and the program's handler has returned.
            Interrupted: A stop signal arrived, and the program has no handler.
        """
        self._stop_watchdog()
        guard, self._guard = self._guard, None
        try:
            with self._stack.pop_all():
                yield guard is not None
        except Interrupted as interrupt:
            if not (guard and _call_signal_handler(interrupt.number)):
                raise
            if isinstance(interrupt.__cause__, SafeActionError):
                logger.error("Warning: %s.", interrupt.__cause__)
            raise EpisodeInterrupted(interrupt.number) from interrupt
        finally:
            if guard and guard.tick_log:
                guard.tick_log.end_episode()

    def enter_user_code(self) -> None:
        """Guards the plant until `exit_user_code`, while code that may block runs."""
        if guard := self._guard:
            guard.start_idle_watchdog(self._handle_stop_signal)

    def exit_user_code(self) -> None:
        """Raises EpisodeInterrupted if a stop signal closed the scope since `enter_user_code`."""
        self._stop_watchdog()
        interrupt, self._deferred_interrupt = self._deferred_interrupt, None
        if interrupt:
            raise interrupt

    def _stop_watchdog(self) -> None:
        if guard := self._guard:
            guard.stop_idle_watchdog()

    def _handle_stop_signal(self, interrupt: Interrupted) -> None:
        try:
            with self.close_on_exit():
                raise interrupt
        except EpisodeInterrupted as handled_interrupt:
            # A program with its own handler does not expect an exception at an arbitrary line.
            self._deferred_interrupt = handled_interrupt


def _call_signal_handler(number: int) -> bool:
    """Passes a stop signal to the program's handler of it, or else of SIGINT, if there is one."""
    for handler in (signal.getsignal(number), signal.getsignal(signal.SIGINT)):
        if callable(handler) and handler is not signal.default_int_handler:
            handler(number, None)
            return True
    return False
