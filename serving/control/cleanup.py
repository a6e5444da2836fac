"""Closes resources without blocking forever and without hiding an earlier error."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from serving.common.errors import UserError, describe_error, wrap_errors
from serving.control.watchdog import Watchdog, WatchdogTimeout, can_enforce_timeouts
from serving.plants import Plant

logger = logging.getLogger(__name__)


@contextmanager
def close_on_exit(close: Callable[[], None]) -> Iterator[None]:
    """Calls `close` after a `with` block. If the block raised, a failure of `close` is logged."""
    try:
        yield
    except BaseException:
        try:
            close()
        except (Exception, KeyboardInterrupt) as error:
            logger.warning("During cleanup: %s", describe_error(error))
        raise
    close()


def close_plant(plant: Plant, timeout_seconds: float) -> None:
    """Calls `plant.close()`; in another thread if this one cannot enforce a timeout.

    Raises:
        UserError: The call raised an exception or exceeded `timeout_seconds`.
    """
    try:
        with wrap_errors("the plant failed to close"):
            if can_enforce_timeouts():
                watchdog = Watchdog()
                with watchdog.install_handlers(timeouts=True, stop_signals=False):
                    watchdog.call(plant.close, timeout_seconds=timeout_seconds)
            else:
                _call_in_daemon_thread(plant.close, timeout_seconds)
    except WatchdogTimeout:
        raise UserError(
            f"the plant's close() did not return within --close_timeout={timeout_seconds:g} s"
        ) from None


def _call_in_daemon_thread(function: Callable[[], None], timeout_seconds: float) -> None:
    # An executor's threads are joined at interpreter exit, so a blocked call would prevent it.
    future: Future[None] = Future()

    def call_function() -> None:
        try:
            function()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call_function, daemon=True).start()
    if not wait([future], timeout_seconds).done:
        raise WatchdogTimeout
    future.result()
